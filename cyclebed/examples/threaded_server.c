/* A producer and a worker for each NeuronCore, as an inference server has them.
 *
 *   cc threaded_server.c -o server -pthread $(cyclebed flags nrt)
 *   cyclebed compile resnet18 --on inf2.xlarge --out model.neff
 *   cyclebed exec --on inf2.xlarge -- ./server model.neff 200
 */

#include <nrt/nrt.h>
#include <nrt/nrt_experimental.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call) \
    do { \
        NRT_STATUS status = (call); \
        if (status) exit(fprintf(stderr, "%s: %s\n", #call, nrt_get_status_as_str(status)) > 0); \
    } while (0)

static char neff[1 << 20];
static size_t neff_size;
static sem_t ready, waiting;
static _Atomic int left;

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static void *serve(void *core) {
    nrt_model_t *model;
    nrt_tensor_info_array_t *infos;
    nrt_tensor_set_t *sets[2];
    nrt_tensor_t *tensors[2];
    void *buffers[2];
    CHECK(nrt_load(neff, neff_size, (long)core, -1, &model));
    CHECK(nrt_get_model_tensor_info(model, &infos));
    nrt_tensor_info_t *info = infos->tensor_array; /* the input, and then the output */
    for (int side = 0; side < 2; side++) {
        CHECK(nrt_allocate_tensor_set(&sets[side]));
        CHECK(nrt_tensor_allocate(NRT_TENSOR_PLACEMENT_DEVICE, (long)core, info[side].size, NULL, &tensors[side]));
        CHECK(nrt_add_tensor_to_tensor_set(sets[side], info[side].name, tensors[side]));
        buffers[side] = calloc(info[side].size, 1);
    }
    sem_post(&ready);
    while (sem_wait(&waiting), left-- > 0) {
        CHECK(nrt_tensor_write(tensors[0], buffers[0], 0, info[0].size));
        CHECK(nrt_execute(model, sets[0], sets[1]));
        CHECK(nrt_tensor_read(tensors[1], buffers[1], 0, info[1].size));
    }
    return NULL;
}

int main(int count, char **words) {
    FILE *file = count == 3 ? fopen(words[1], "rb") : NULL;
    if (!file) return fprintf(stderr, "usage: %s MODEL REQUESTS\n", words[0]) > 0;
    neff_size = fread(neff, 1, sizeof neff, file);
    int requests = left = atoi(words[2]);

    uint32_t cores;
    CHECK(nrt_init(NRT_FRAMEWORK_TYPE_NO_FW, "", ""));
    CHECK(nrt_get_visible_vnc_count(&cores));
    pthread_t workers[cores];
    sem_init(&ready, 0, 0), sem_init(&waiting, 0, 0);
    for (long core = 0; core < cores; core++) pthread_create(&workers[core], NULL, serve, (void *)core);
    for (uint32_t core = 0; core < cores; core++) sem_wait(&ready);

    double start_ms = now_ms();
    for (int request = 0; request < requests; request++) sem_post(&waiting), usleep(100);
    for (uint32_t core = 0; core < cores; core++) sem_post(&waiting);
    for (uint32_t core = 0; core < cores; core++) pthread_join(workers[core], NULL);
    printf("%d requests on %u cores in %.3f ms\n", requests, cores, now_ms() - start_ms);
    nrt_close();
    return 0;
}
