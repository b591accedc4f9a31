#include "os/seccomp.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "os/descriptors.h"
#include "os/procfs.h"

#define UNCOUNTED (-1)
#define FIRST_RETRY (50 * PC_MILLISECOND)
#define SLOWEST_RETRY (10 * PC_SECOND)

static bool fatal[PC_CALL_COUNT];
static long filters_tried;
static int probe_error; /* while it is set, no call is known to be safe */
static int64_t retry_ns, retry_interval_ns;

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
        syscall(SYS_process_vm_readv, getpid(), NULL, 0UL, NULL, 0UL, 0UL);
        break;
    case PC_CALL_EXECVE:
        syscall(SYS_setsid);
        syscall(SYS_flock, -1, 0);
        syscall(SYS_execve, "", NULL, NULL);
        break;
    default:
        syscall(SYS_perf_event_open, NULL, 0, -1, -1, 0);
    }
}

/* Tries the calls from `*next` on, and leaves there the one that killed the child.
 * Returns an errno if there could be no child. */
static int try_in_child(volatile int *next) {
    /* No exit signal: the program gets no SIGCHLD, and its wait() does not see this child. */
    long child = syscall(SYS_clone, 0, 0, 0, 0, 0);
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        for (; *next < PC_CALL_COUNT; ++*next)
            try_call(*next);
        syscall(SYS_exit, 0);
    }
    if (child < 0)
        return errno;
    while (waitpid((pid_t)child, NULL, __WALL) < 0 && errno == EINTR) {
    }
    return 0;
}

static int try_all(void) {
    int *next = mmap(NULL, sizeof *next, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (next == MAP_FAILED)
        return errno;
    int error = 0;
    for (; *next < PC_CALL_COUNT && !(error = try_in_child(next)); ++*next)
        if (*next < PC_CALL_COUNT)
            fatal[*next] = true;
    munmap(next, sizeof *next);
    return error;
}

bool pc_seccomp_is_filtered(void) {
    return prctl(PR_GET_SECCOMP) > 0;
}

void pc_seccomp_probe(void) {
    if (!pc_seccomp_is_filtered())
        return;
    char status[PC_STATUS_SIZE];
    long filters = pc_read_task_file(pc_tid(), "status", status, sizeof status)
                       ? count_filters(status)
                       : UNCOUNTED;
    if (filters == filters_tried && !probe_error)
        return;
    filters_tried = filters;
    probe_error = try_all();
    retry_interval_ns =
        probe_error ? PC_MIN(2 * retry_interval_ns + FIRST_RETRY, SLOWEST_RETRY) : 0;
    retry_ns = pc_now() + retry_interval_ns;
}

bool pc_seccomp_retry(void) {
    if (!probe_error || pc_now() < retry_ns)
        return false;
    pc_seccomp_probe();
    return !probe_error;
}

int pc_seccomp_probe_error(void) {
    return probe_error;
}

bool pc_seccomp_survives(enum pc_optional_call call) {
    return !probe_error && !fatal[call];
}

bool pc_seccomp_same_filters(const char *status) {
    return !strstr(status, "\nSeccomp:") || count_filters(status) == filters_tried;
}

void pc_seccomp_only_wait(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_wait4, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_futex, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {PC_LENGTH(steps), steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}
