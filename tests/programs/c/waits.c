/* waits CASE: each waits 5 ms in its own way, and prints how long that took. */
#include "check.h"
#include <errno.h>
#include <omp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <threads.h>

static const struct timespec FIVE = {0, 5000000};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t posted;
static _Atomic int is_ready;
static int event, ends[2];

static void *later(void *meets) {
    usleep(5000);
    pthread_mutex_lock(&lock);
    is_ready = 1;
    pthread_cond_broadcast(&changed), pthread_mutex_unlock(&lock);
    sem_post(&posted);
    CHECK(!eventfd_write(event, 1) && write(ends[1], "x", 1) == 1);
    if (meets) pthread_barrier_wait(&barrier);
    return NULL;
}

static pthread_t start(void *meets) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, later, meets));
    return thread;
}

static int nap(void *result) { return thrd_sleep(&FIVE, NULL), (long)result; }
static void hear(int number) { is_ready = number; }

static struct timespec in_five(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    time.tv_nsec += FIVE.tv_nsec;
    return (struct timespec){time.tv_sec + time.tv_nsec / 1000000000, time.tv_nsec % 1000000000};
}

int main(int count, char **words) {
    char byte;
    int status;
    eventfd_t value;
    event = eventfd(0, 0);
    CHECK(!pipe(ends) && !sem_init(&posted, 0, 0) && !pthread_barrier_init(&barrier, NULL, 2));
    struct timespec date = in_five(CLOCK_REALTIME), uptime = in_five(CLOCK_MONOTONIC);
    double start_ms = now_ms();

    CASE("nanosleep") nanosleep(&FIVE, NULL);
    CASE("sleep_until") clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &uptime, NULL);
    CASE("watch_the_clock") while (now_ms() < start_ms + 5) {}
    CASE("join") pthread_join(start(NULL), NULL);
    CASE("semaphore") start(NULL), sem_wait(&posted);
    CASE("semaphore_timeout") CHECK(sem_timedwait(&posted, &date) && errno == ETIMEDOUT);
    CASE("barrier") start(&barrier), pthread_barrier_wait(&barrier);
    CASE("condition") for (pthread_mutex_lock(&lock), start(NULL); !is_ready;) pthread_cond_wait(&changed, &lock);
    CASE("condition_timeout") pthread_mutex_lock(&lock), CHECK(pthread_cond_timedwait(&changed, &lock, &date));
    CASE("yield") for (start(NULL); !is_ready;) sched_yield();
    CASE("pipe") start(NULL), CHECK(read(ends[0], &byte, 1) == 1);
    CASE("eventfd") start(NULL), CHECK(!eventfd_read(event, &value));
    CASE("poll") start(NULL), CHECK(poll(&(struct pollfd){event, POLLIN, 0}, 1, 100) == 1);
    CASE("select") CHECK(!select(0, NULL, NULL, NULL, &(struct timeval){0, 5000}));
    CASE("epoll") {
        struct epoll_event heard = {EPOLLIN, {0}};
        int set = epoll_create1(0);
        epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &heard), start(NULL);
        CHECK(epoll_wait(set, &heard, 1, -1) == 1);
    }
    CASE("timerfd") {
        int timer = timerfd_create(CLOCK_MONOTONIC, 0);
        timerfd_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, NULL);
        for (int n = 0; n < 5; n++) CHECK(!eventfd_read(timer, &value) && value == 1);
    }
    CASE("signal") {
        signal(SIGALRM, hear), setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 5000}}, NULL), pause();
        CHECK(is_ready == SIGALRM);
    }
    CASE("c11") {
        thrd_t thread;
        thrd_create(&thread, nap, (void *)3), thrd_join(thread, &status);
        CHECK(status == 3);
    }
    CASE("openmp") {
        #pragma omp parallel for num_threads(4)
        for (int n = 0; n < 20; n++) usleep(1000);
    }
    CASE("fork") {
        if (!fork()) usleep(5000), _exit(3);
        CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 3);
    }
    CASE("socket") {
        static char image[1 << 20];
        int stream[2], messages[2];
        socketpair(AF_UNIX, SOCK_STREAM, 0, stream), socketpair(AF_UNIX, SOCK_DGRAM, 0, messages);
        if (!fork()) {
            usleep(5000), image[sizeof image - 1] = 7;
            send(stream[0], image, sizeof image, 0), _exit(write(messages[0], image, 10000) < 0);
        }
        CHECK(recv(stream[1], image, sizeof image, MSG_WAITALL) == sizeof image);
        CHECK(image[sizeof image - 1] == 7 && read(messages[1], image, sizeof image) == 10000);
    }
    CASE("system") CHECK(!system("sleep 0.005"));

    CASE("deadlock") sem_wait(&posted);
    CASE("outside") {
        int server = socket(AF_UNIX, SOCK_STREAM, 0);
        CHECK(!bind(server, &(struct sockaddr){AF_UNIX, "socket"}, sizeof(struct sockaddr)));
        listen(server, 1), accept(server, NULL, NULL);
    }
    CASE("busy") while (!is_ready) {}
    CASE("family") {
        if (!fork()) printf("%d\n", getpid()), fflush(stdout);
        for (;;) usleep(1);
    }
    CASE("graceful") for (signal(SIGTERM, hear); !is_ready;) sleep(1);
    CASE("child_crashes") fork() ? (void)wait(NULL) : abort();
    CASE("cpus") {
        cpu_set_t cpus;
        CHECK(!sched_getaffinity(0, sizeof cpus, &cpus) && CPU_COUNT(&cpus) == atoi(words[2]));
        CHECK(sysconf(_SC_NPROCESSORS_ONLN) == atoi(words[2]));
        CPU_ZERO(&cpus);
        CPU_SET(atoi(words[2]) - 1, &cpus);
        CHECK(!sched_setaffinity(0, sizeof cpus, &cpus));
    }
    CASE("fixed_path") CHECK(fopen("/usr/local/packages/app/labels.txt", "r"));

    printf("%.6f\n", now_ms() - start_ms);
    return 0;
}
