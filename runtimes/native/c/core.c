/* Preloaded into every process of a simulated program. It carries the libraries' calls to the
 * simulator, and replaces the functions that would tell real time without a system call.
 * protocol.py has the constants that are defined when this is compiled. */

#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "courier.h"

typedef uint64_t word;

static volatile struct { int64_t now_ns, owed_ns; } *page;

/* The answer is in frame[0]. Before it, the simulator may have us call frame[0](frame[1], ...). */
static word ask(long kind, long function, word *frame) {
    for (long answer; (answer = raw(DOORBELL, kind, function, (long)frame)) != DONE;) {
        if (answer == -EINTR) continue;
        if (answer < 0) _exit(125); /* the simulator has gone */
        frame[0] = ((word(*)(word, word, word))frame[0])(frame[1], frame[2], frame[3]);
        kind = RETURN;
    }
    return frame[0];
}

/* A thread that is caught in a system call cannot send a descriptor, so this one does. */
static int courier(void *unused) {
    for (long wanted; (wanted = raw(DOORBELL, COURIER, (long)unused, 0)) >= 0;) hand_over(wanted);
    return raw(SYS_exit_group, 125, 0, 0);
}

static void start_courier(void) {
    static char stack[16384] __attribute__((aligned(16)));
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int shared = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
    clone(courier, stack + sizeof stack, shared, (void *)(long)getpid());
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* It runs the callbacks of a library. */
static void *spare(void *unused) {
    word frame[4];
    ask(SPARE, 0, frame);
    return unused;
}

static word start_spare(void) {
    pthread_t thread;
    return pthread_create(&thread, NULL, spare, NULL);
}

__attribute__((constructor)) static void attach(void) {
    const char *folder;
    char path[sizeof simulator.sun_path];
    if (page || !(folder = find_simulator())) return;
    snprintf(path, sizeof path, "%s/clock", folder);
    long file = raw(SYS_open, (long)path, O_RDWR, 0);
    void *mapped = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) _exit(125);
    page = mapped;
    raw(SYS_close, file, 0, 0);
    start_courier();
    pthread_atfork(NULL, NULL, start_courier);
    word helpers[] = {(word)calloc, (word)free, (word)close, (word)start_spare, (word)&environ};
    ask(HELLO, 0, helpers);
}

word cyclebed_call(long function, word *frame) {
    int before = errno;
    if (!page) attach();
    if (!page) {
        fprintf(stderr, "%s calls a simulated library. Run it with: cyclebed exec --on MACHINE -- %s\n",
                program_invocation_name, program_invocation_name);
        exit(125);
    }
    word answer = ask(CALL, function, frame);
    errno = before;
    return answer;
}

/* Reading it takes time, or a loop that waits for the clock would never end. */
int clock_gettime(clockid_t clock, struct timespec *time) {
    word frame[4];
    if (!page) attach();
    if (!page || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID)
        return syscall(SYS_clock_gettime, clock, time);
    if ((page->owed_ns += CLOCK_READ_NS) >= MOST_OWED_NS) ask(TICK, 0, frame);
    int64_t now_ns = page->now_ns + page->owed_ns;
    int is_date = clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE || clock == CLOCK_TAI;
    time->tv_sec = now_ns / 1000000000 + (is_date ? EPOCH_S : UPTIME_S);
    time->tv_nsec = now_ns % 1000000000;
    return 0;
}

int timespec_get(struct timespec *time, int base) {
    return base == TIME_UTC && !clock_gettime(CLOCK_REALTIME, time) ? base : 0;
}

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *time = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    if (zone) memset(zone, 0, sizeof(struct timezone));
    return 0;
}

time_t time(time_t *copy) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return copy ? *copy = now.tv_sec : now.tv_sec;
}

/* A camera's applications have no other output. */
void vsyslog(int priority, const char *format, va_list values) {
    char *text;
    (void)priority;
    if (vasprintf(&text, format, values) < 0) return;
    fprintf(stderr, *text && text[strlen(text) - 1] == '\n' ? "%s" : "%s\n", text);
    free(text);
}

void __vsyslog_chk(int priority, int level, const char *format, va_list values) {
    (void)level;
    vsyslog(priority, format, values);
}

void syslog(int priority, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsyslog(priority, format, values);
    va_end(values);
}

void __syslog_chk(int priority, int level, const char *format, ...) {
    va_list values;
    va_start(values, format);
    __vsyslog_chk(priority, level, format, values);
    va_end(values);
}

void openlog(const char *name, int options, int facility) {
    (void)name, (void)options, (void)facility;
}
