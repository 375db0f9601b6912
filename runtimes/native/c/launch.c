/* launch FOLDER NUMBER... -- PROGRAM ARGUMENT...
 * Runs a program whose system calls of those numbers each wait for the simulator's answer. */

#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "courier.h"

#define WAIT_KILLABLE (1 << 5) /* a signal's handler does not run until the answer comes */

int main(int count, char **words) {
    struct sock_filter steps[2 * count + 2], *step = steps;
    setenv("CYCLEBED_RUN", *++words, 1); /* only now, or the core would attach to this process */
    *step++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0);
    while (strcmp(*++words, "--")) {
        *step++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, atoi(*words), 0, 1);
        *step++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    }
    *step++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {.len = step - steps, .filter = steps};

    find_simulator();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | WAIT_KILLABLE;
    long listener = raw(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, (long)&filter);
    if (listener < 0) return -listener;
    hand_over(listener);
    execv(words[1], words + 1);
    perror(words[1]);
    return 126;
}
