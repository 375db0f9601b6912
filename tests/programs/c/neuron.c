/* neuron CASE MODEL: prints how many milliseconds the case took. */
#include "check.h"
#include <nrt/nrt.h>
#include <nrt/nrt_async.h>
#include <nrt/nrt_experimental.h>
#include <poll.h>
#include <sys/eventfd.h>

#define OK(call) CHECK((call) == NRT_SUCCESS)

static nrt_model_t *model;
static nrt_tensor_set_t *sets[2];
static nrt_tensor_t *tensors[2];

static void load(const char *path) {
    static char neff[1 << 20];
    nrt_tensor_info_array_t *infos;
    FILE *file = fopen(path, "rb");
    CHECK(file);
    OK(nrt_init(NRT_FRAMEWORK_TYPE_NO_FW, "", ""));
    OK(nrt_load(neff, fread(neff, 1, sizeof neff, file), 0, -1, &model));
    OK(nrt_get_model_tensor_info(model, &infos));
    for (int side = 0; side < 2; side++) {
        nrt_tensor_info_t *info = &infos->tensor_array[side];
        OK(nrt_allocate_tensor_set(&sets[side]));
        OK(nrt_tensor_allocate(NRT_TENSOR_PLACEMENT_DEVICE, 0, info->size, info->name, &tensors[side]));
        OK(nrt_add_tensor_to_tensor_set(sets[side], info->name, tensors[side]));
    }
    OK(nrt_free_model_tensor_info(infos));
}

static nrta_seq_t schedule(NRT_STATUS *status) {
    nrta_seq_t seq;
    OK(nrta_execute_schedule(model, sets[0], sets[1], 0, status, &seq));
    return seq;
}

static void await(nrta_seq_t seq) {
    bool is_done;
    while (OK(nrta_is_completed(seq, &is_done)), !is_done) usleep(10);
}

static nrta_seq_t last_completed(void) {
    nrta_seq_t seq;
    OK(nrta_get_sequence(0, NRTA_XU_COMPUTE, 0, &seq));
    return seq;
}

int main(int count, char **words) {
    NRT_STATUS statuses[20];
    nrta_seq_t seqs[20];
    load(words[2]);
    double start_ms = now_ms();

    CASE("fill_the_queue") {
        int n = 0;
        while (nrta_execute_schedule(model, sets[0], sets[1], 0, &statuses[n], &seqs[n]) != NRT_QUEUE_FULL) n++;
        CHECK(n == 8 && NRTA_SEQ_GET_SEQ_NUM(seqs[7]) == 8);
        await(seqs[7]);
    }
    CASE("poll_the_sequence") {
        for (nrta_seq_t last = schedule(statuses); last_completed() < last;) usleep(1);
    }
    CASE("read_the_statuses") {
        for (int n = 0; n < 8; n++) statuses[n] = NRT_TIMEOUT, seqs[n] = schedule(&statuses[n]);
        CHECK(statuses[7] == NRT_TIMEOUT);
        await(seqs[7]);
        for (int n = 0; n < 8; n++) OK(statuses[n]);
    }
    CASE("count_the_pending") {
        for (int n = 0; n < 5; n++) seqs[n] = schedule(&statuses[n]);
        for (unsigned n = 0; n < 5; n++) await(seqs[n]), CHECK(seqs[4] - last_completed() == 4 - n);
    }
    CASE("spin") {
        for (int n = 0; n < 20; n++) {
            bool is_done = false;
            for (seqs[0] = schedule(statuses); !is_done;) OK(nrta_is_completed(seqs[0], &is_done));
        }
    }
    CASE("back_off") {
        for (int n = 0; n < 20; n++) {
            bool is_done;
            seqs[0] = schedule(statuses);
            for (int turn = 0; OK(nrta_is_completed(seqs[0], &is_done)), !is_done; turn++)
                if (turn >= 100) usleep(5000);
        }
    }
    CASE("retry") {
        for (int n = 0; n < 20; n++)
            while (nrta_execute_schedule(model, sets[0], sets[1], 0, &statuses[n], &seqs[n]) == NRT_QUEUE_FULL) {}
        await(seqs[19]);
    }
    CASE("eventfd") {
        struct pollfd event = {eventfd(0, 0), POLLIN, 0};
        OK(nrta_event_register_seq_id_completion(schedule(statuses), event.fd));
        CHECK(poll(&event, 1, -1) == 1);
        OK(statuses[0]);
    }
    CASE("bytes") {
        char text[6] = "";
        float seven = 7, score;
        OK(nrt_tensor_write(tensors[0], "hello", 7, 6));
        OK(nrt_tensor_read(tensors[0], text, 7, 6));
        CHECK(!strcmp(text, "hello"));
        OK(nrt_tensor_write(tensors[0], &seven, 7 * sizeof seven, sizeof seven));
        OK(nrt_execute(model, sets[0], sets[1]));
        OK(nrt_tensor_read(tensors[1], &score, 0, sizeof score));
        CHECK(score == seven);
    }
    CASE("batch") {
        char text[5] = "";
        nrt_tensor_batch_op_t halves[] = {{0, 2, "he"}, {2, 2, "ll"}}, whole = {0, 4, text};
        OK(nrt_tensor_write_batch(&(nrt_tensor_batch_t){tensors[0], halves, 2}, 1, false));
        OK(nrt_tensor_read_batch(&(nrt_tensor_batch_t){tensors[0], &whole, 1}, 1, false));
        CHECK(!strcmp(text, "hell"));
        OK(nrt_execute(model, sets[0], sets[1]));
    }
    CASE("forever") {
        for (;;) nrt_execute(model, sets[0], sets[1]);
    }
    CASE("hundred") {
        for (int n = 0; n < 100; n++) nrt_execute(model, sets[0], sets[1]);
    }
    CASE("paced") for (int n = 0; n < 5; n++) OK(nrt_execute(model, sets[0], sets[1])), sleep(1);
    CASE("each_model") {
        for (int n = 3; n < count; n++) nrt_close(), load(words[n]), OK(nrt_execute(model, sets[0], sets[1]));
    }
    CASE("stray_handle") CHECK(nrt_execute((nrt_model_t *)seqs, sets[0], sets[1]) == NRT_INVALID_HANDLE);
    CASE("bad_pointer") nrt_tensor_write(tensors[0], (void *)8, 0, 100);
    CASE("crash") *(volatile int *)(long)(count - 3) = 1;
    CASE("leave_early") schedule(statuses), schedule(statuses);
    CASE("status") return 7;

    printf("%.6f\n", now_ms() - start_ms);
    return 0;
}
