/* The floor: one perf event on user code, with a handler that only counts. And C that calls back.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define THREADS_MAX 1024

long floor_signals;
static int events[THREADS_MAX], thread_count;
static struct sigaction before;

static void count(int number) {
    (void)number;
    floor_signals++;
}

static int open_event(int tid, long period_ns) {
    struct perf_event_attr attributes = {.size = sizeof attributes,
                                         .type = PERF_TYPE_SOFTWARE,
                                         .config = PERF_COUNT_SW_TASK_CLOCK,
                                         .sample_period = period_ns,
                                         .exclude_kernel = 1,
                                         .exclude_callchain_kernel = 1};
    return syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

int floor_start(const int *tids, int tid_count, long period_ns) {
    struct sigaction action = {.sa_handler = count, .sa_flags = SA_RESTART};
    sigaction(SIGURG, &action, &before);
    for (thread_count = 0; thread_count < tid_count && thread_count < THREADS_MAX; thread_count++) {
        int tid = tids[thread_count], fd = events[thread_count] = open_event(tid, period_ns);
        if (fd < 0 || fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, tid}) ||
            fcntl(fd, F_SETSIG, SIGURG) || fcntl(fd, F_SETFL, O_ASYNC))
            return -1;
    }
    return 0;
}

void floor_stop(void) {
    while (thread_count--)
        close(events[thread_count]);
    sigaction(SIGURG, &before, NULL);
}

void call_back(void (*callback)(void)) {
    callback();
    __asm__ volatile("" ::: "memory"); /* no tail call */
}
