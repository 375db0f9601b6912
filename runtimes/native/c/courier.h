/* Hands a descriptor to the simulator. It uses no state of libc's, so any thread may call it. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

static struct sockaddr_un simulator = {.sun_family = AF_UNIX};

static long raw(long number, long first, long second, long third) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
    return number;
}

/* The folder of this run, or NULL outside one. */
static const char *find_simulator(void) {
    const char *folder = getenv("CYCLEBED_RUN");
    if (folder) snprintf(simulator.sun_path, sizeof simulator.sun_path, "%s/socket", folder);
    return folder;
}

static void hand_over(int descriptor) {
    union { struct cmsghdr header; char space[CMSG_SPACE(sizeof(int))]; } rights = {
        .header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct iovec byte = {.iov_base = "", .iov_len = 1};
    struct msghdr message = {
        .msg_name = &simulator, .msg_namelen = sizeof simulator, .msg_iov = &byte, .msg_iovlen = 1,
        .msg_control = &rights, .msg_controllen = sizeof rights};
    long sender = raw(SYS_socket, AF_UNIX, SOCK_DGRAM, 0);
    __builtin_memcpy(CMSG_DATA(&rights.header), &descriptor, sizeof descriptor);
    if (sender != descriptor) raw(SYS_sendmsg, sender, (long)&message, 0);
    raw(SYS_close, sender, 0, 0);
}
