#include "seccomp.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "clock.h"
#include "descriptors.h"

#define UNCOUNTED (-1)

static bool fatal[PC_CALL_COUNT];
static long filters_tried;

/* Kernels before 5.9 do not count filters. */
static long count_filters(const char *status) {
    const char *mode = strstr(status, "\nSeccomp:");
    if (mode && pc_status_field(status, "\nSeccomp:", 10) == 0)
        return 0;
    long count = (long)pc_status_field(status, "\nSeccomp_filters:", 10);
    return count ? count : UNCOUNTED;
}

static void try_call(enum pc_optional_call call) {
    switch (call) {
    case PC_CALL_CLOSE_RANGE:
        syscall(PC_SYS_CLOSE_RANGE, 0, ~0U, PC_CLOSE_RANGE_UNSHARE);
        break;
    case PC_CALL_UNSHARE:
        syscall(SYS_unshare, CLONE_FILES);
        break;
    case PC_CALL_PROCESS_VM_READV:
        syscall(SYS_process_vm_readv, getpid(), NULL, 0, NULL, 0, 0);
        break;
    default:
        syscall(SYS_perf_event_open, NULL, 0, -1, -1, 0);
    }
}

/* Tries the calls from `*next` on, and leaves there the one that killed the child. */
static void try_in_child(volatile int *next) {
    /* No exit signal: the host gets no SIGCHLD, and its wait() does not see this child. */
    long child = syscall(SYS_clone, 0, 0, 0, 0, 0);
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        for (; *next < PC_CALL_COUNT; ++*next)
            try_call(*next);
        syscall(SYS_exit, 0);
    }
    while (child > 0 && waitpid((pid_t)child, NULL, __WALL) < 0 && errno == EINTR) {
    }
}

void pc_seccomp_probe(void) {
    if (prctl(PR_GET_SECCOMP) <= 0)
        return;
    char status[PC_STATUS_SIZE];
    long filters = pc_read_task_file(pc_tid(), "status", status, sizeof status)
                       ? count_filters(status)
                       : UNCOUNTED;
    if (filters == filters_tried)
        return;
    filters_tried = filters;
    int *next = mmap(NULL, sizeof *next, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (next == MAP_FAILED) {
        memset(fatal, true, sizeof fatal);
        return;
    }
    for (; *next < PC_CALL_COUNT; ++*next) {
        try_in_child(next);
        if (*next < PC_CALL_COUNT)
            fatal[*next] = true;
    }
    munmap(next, sizeof *next);
}

bool pc_seccomp_survives(enum pc_optional_call call) {
    return !fatal[call];
}

bool pc_seccomp_same_filters(const char *status) {
    return !strstr(status, "\nSeccomp:") || count_filters(status) == filters_tried;
}
