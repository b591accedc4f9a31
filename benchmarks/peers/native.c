/* The floor: profcore's timers and signal, with a handler that only counts. And C that calls back.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define THREADS_MAX 1024

long floor_signals;
static int events[THREADS_MAX], thread_count;
static timer_t timers[THREADS_MAX];
static struct sigaction before;

static void count(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    floor_signals += info->si_code != SI_TIMER;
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
    struct sigaction action = {.sa_sigaction = count, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct itimerspec every_tick = {{0, 900000}, {0, 900000}};
    sigaction(SIGURG, &action, &before);
    for (thread_count = 0; thread_count < tid_count && thread_count < THREADS_MAX; thread_count++) {
        int tid = tids[thread_count], fd = events[thread_count] = open_event(tid, period_ns);
        struct sigevent notify = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGURG};
        notify._sigev_un._tid = tid;
        if (fd < 0 || fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, tid}) ||
            fcntl(fd, F_SETSIG, SIGURG) || fcntl(fd, F_SETFL, O_ASYNC) ||
            timer_create(~(unsigned)tid << 3 | 6, &notify, &timers[thread_count]) ||
            timer_settime(timers[thread_count], 0, &every_tick, NULL))
            return -1;
    }
    return 0;
}

void floor_stop(void) {
    while (thread_count--) {
        close(events[thread_count]);
        timer_delete(timers[thread_count]);
    }
    sigaction(SIGURG, &before, NULL);
}

void call_back(void (*callback)(void)) {
    callback();
    __asm__ volatile("" ::: "memory"); /* no tail call */
}
