#include "collector/timers.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "os/descriptors.h"
#include "os/seccomp.h"

#define EVERY_TICK (900 * PC_MICROSECOND)
/* Left free under the limit, for the files that naming and the spool need. */
#define SPARE_DESCRIPTORS 8

/* The kernel's struct sigevent, as libcs disagree on how to name the thread in theirs. */
struct thread_sigevent {
    uint64_t value;
    int signal, notify, tid;
    int padding[11];
};

int pc_open_event(struct perf_event_attr attributes, int tid) {
    /* In the program's table, a forked child would keep the event alive after we close it. */
    if (!pc_descriptors_are_private() || !pc_seccomp_survives(PC_CALL_PERF_EVENT_OPEN)) {
        errno = EPERM;
        return -1;
    }
    attributes.size = sizeof attributes;
    attributes.type = PERF_TYPE_SOFTWARE;
    attributes.exclude_kernel = attributes.exclude_hv = attributes.exclude_callchain_kernel = 1;
    int fd = (int)syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
    struct rlimit limit;
    if (fd < 0 || getrlimit(RLIMIT_NOFILE, &limit) ||
        (fd < PC_EVENT_FD_MAX && (rlim_t)fd + SPARE_DESCRIPTORS < limit.rlim_cur))
        return fd;
    close(fd);
    errno = EMFILE;
    return -1;
}

static int explain_refusal(int error) {
    if (pc_seccomp_probe_error())
        return PC_REFUSAL_UNTRIED << PC_ERRNO_BITS | pc_seccomp_probe_error();
    if (!pc_descriptors_are_private() && !pc_seccomp_is_filtered())
        return PC_REFUSAL_SHARED_TABLE << PC_ERRNO_BITS | error;
    /* The kernel's own word for perf_event_paranoid is EACCES. */
    bool may_be_filter = error == EPERM || error == ENOSYS;
    return may_be_filter && pc_seccomp_is_filtered() ? PC_REFUSAL_FILTER << PC_ERRNO_BITS | error
                                                     : error;
}

static int start_event(struct pc_thread *thread, int signal, int64_t period_ns) {
    struct f_owner_ex owner = {F_OWNER_TID, thread->tid};
    int fd = pc_open_event((struct perf_event_attr){.config = PERF_COUNT_SW_TASK_CLOCK,
                                                    .sample_period = (uint64_t)period_ns,
                                                    .disabled = 1},
                           thread->tid);
    if (fd < 0)
        return explain_refusal(errno);
    pc_slot_bind_event(thread->slot, fd);
    if (fcntl(fd, F_SETOWN_EX, &owner) || fcntl(fd, F_SETSIG, signal) ||
        fcntl(fd, F_SETFL, O_ASYNC) || ioctl(fd, PERF_EVENT_IOC_ENABLE, 0)) {
        int error = errno;
        close(fd);
        return error;
    }
    thread->timers.event_fd = fd;
    thread->timers.event_since_cpu_ns = pc_thread_cpu(thread->tid);
    return 0;
}

static int start_timer(struct pc_thread *thread, int signal, int64_t interval_ns) {
    struct thread_sigevent notify = {.value = pc_slot_timer_value(thread->slot),
                                     .signal = signal,
                                     .notify = SIGEV_THREAD_ID,
                                     .tid = thread->tid};
    struct itimerspec schedule = {pc_timespec(interval_ns), pc_timespec(interval_ns)};
    int timer;
    if (syscall(SYS_timer_create, pc_thread_clock(thread->tid, PC_CPU_EXACT), &notify, &timer))
        return errno;
    thread->timers.timer = timer;
    return syscall(SYS_timer_settime, timer, 0, &schedule, NULL) ? errno : 0;
}

/* A thread that ends while it is being armed is routine. */
static int unless_gone(const struct pc_thread *thread, int error) {
    return error && error != ESRCH && pc_thread_cpu(thread->tid) >= 0 ? error : 0;
}

void pc_timers_arm(struct pc_thread *thread, int signal, int64_t period_ns) {
    thread->slot->handler = (struct pc_handler_state){
        .user_ticks_ns = pc_read_clock(pc_thread_clock(thread->tid, PC_TICKS_USER)),
        .all_ticks_ns = pc_read_clock(pc_thread_clock(thread->tid, PC_TICKS_ALL))};
    pc_slot_publish();
    thread->timers.event_error = unless_gone(thread, start_event(thread, signal, period_ns));
    thread->slot->has_event = thread->timers.event_fd >= 0;
    /* Beside an event the timer fires at every tick, so that it knows which one hit the kernel. */
    thread->timers.timer_error = unless_gone(
        thread, start_timer(thread, signal, thread->slot->has_event ? EVERY_TICK : period_ns));
    thread->timers.armed = thread->slot->has_event || thread->timers.timer >= 0;
}

void pc_timers_disarm(struct pc_thread *thread) {
    if (thread->timers.event_fd >= 0)
        close(thread->timers.event_fd);
    if (thread->timers.timer >= 0)
        syscall(SYS_timer_delete, thread->timers.timer);
    thread->timers.event_fd = thread->timers.timer = -1;
    thread->timers.armed = false;
}

int64_t pc_timers_final_cpu(const struct pc_thread *thread) {
    int64_t count;
    if (thread->timers.event_fd < 0 ||
        read(thread->timers.event_fd, &count, sizeof count) != sizeof count)
        return 0;
    return thread->timers.event_since_cpu_ns + count;
}
