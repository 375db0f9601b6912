/* camera CASE MODEL: larod's sequence for an application, and how many milliseconds it took. */
#include "check.h"
#include <fcntl.h>
#include <larod.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>

static sem_t done;
static pthread_t first;

static void heard(void *data, larodError *error) {
    CHECK(!error && data == &done && !pthread_equal(pthread_self(), first));
    sem_post(&done);
}

int main(int count, char **words) {
    larodError *error = NULL;
    larodConnection *conn;
    size_t input_count, output_count;
    first = pthread_self(), sem_init(&done, 0, 0);
    double start_ms = now_ms();

    CHECK(larodConnect(&conn, &error));
    CHECK(!larodGetDevice(conn, "none", 0, &error) && strstr(error->msg, "none"));
    larodClearError(&error);
    const larodDevice *device = larodGetDevice(conn, "axis-a8-dlpu-tflite", 0, &error);
    larodModel *model = larodLoadModel(conn, open(words[2], O_RDONLY), device, LAROD_ACCESS_PRIVATE, "net", NULL, &error);
    CHECK(model);
    larodTensor **inputs = larodAllocModelInputs(conn, model, 0, &input_count, NULL, &error);
    larodTensor **outputs = larodAllocModelOutputs(conn, model, 0, &output_count, NULL, &error);
    char *image = mmap(NULL, 4, PROT_WRITE, MAP_SHARED, larodGetTensorFd(inputs[0], &error), 0);
    char *scores = mmap(NULL, 4, PROT_READ, MAP_SHARED, larodGetTensorFd(outputs[0], &error), 0);
    larodJobRequest *job = larodCreateJobRequest(model, inputs, input_count, outputs, output_count, NULL, &error);

    double loaded_ms = now_ms();
    for (int frame = 1; frame <= 10; frame++) {
        image[7] = frame;
        CASE("blocking") CHECK(larodRunJob(conn, job, &error));
        CASE("callback") CHECK(larodRunJobAsync(conn, job, heard, &done, &error)), sem_wait(&done);
        CHECK(scores[0] == frame);
    }
    printf("%.6f %.6f\n", loaded_ms - start_ms, now_ms() - loaded_ms);

    larodDestroyJobRequest(&job);
    CHECK(larodDestroyTensors(conn, &inputs, input_count, &error) && !inputs);
    larodDestroyModel(&model);
    CHECK(larodDisconnect(&conn, &error) && !conn && !error);
    return 0;
}
