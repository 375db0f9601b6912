/* holders CASE: four threads share a context, and take turns. Prints a turn's mean milliseconds. */
#include "check.h"
#include <pthread.h>
#include <xrm.h>

static xrmContext context;
static double total_ms;
static const xrmCuProperty whole = {.kernelName = "scale", .requestLoad = 100};

static void *take_turns(void *is_list) {
    xrmCuListProperty *asked = calloc(1, sizeof *asked);
    xrmCuListResource *given = calloc(1, sizeof *given);
    asked->cuProps[0] = asked->cuProps[1] = whole, asked->cuNum = 2;
    for (int turn = 0; turn < 5; turn++) {
        double start_ms = now_ms();
        CHECK(!(is_list ? xrmCuListBlockingAlloc(context, asked, 1000, given)
                        : xrmCuBlockingAlloc(context, asked->cuProps, 1000, given->cuResources)));
        usleep(10000);
        CHECK(is_list ? xrmCuListRelease(context, given) : xrmCuRelease(context, given->cuResources));
        double took_ms = now_ms() - start_ms;
        total_ms += took_ms;
    }
    return NULL;
}

int main(int count, char **words) {
    pthread_t threads[4];
    void *is_list = NULL;
    CASE("list") is_list = threads;
    context = xrmCreateContext(XRM_API_VERSION_1);
    for (int n = 0; n < 4; n++) pthread_create(&threads[n], NULL, take_turns, is_list);
    for (int n = 0; n < 4; n++) pthread_join(threads[n], NULL);
    printf("%.6f\n", total_ms / 20);
    return 0;
}
