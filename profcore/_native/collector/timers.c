#include "collector/timers.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "os/descriptors.h"
#include "os/seccomp.h"

#define EVERY_TICK (100 * PC_MICROSECOND)
/* An event's rate varies from 70% to 130% of the mean, in these many parts. */
#define PARTS 1000000
#define SLOWEST (PARTS * 70 / 100)
#define FASTEST (PARTS * 130 / 100)
/* An event first fires after a whole period, and a short window must not pass unseen. So its first
 * period is at most about this, and the handler thins the signals out. */
#define FIRST_PERIOD PC_MILLISECOND
/* A period lasts for so many samples. At a low rate, the first gives way sooner. */
#define STEPS_AT_ONE_PERIOD 12
#define FIRST_STEP_MAX (10 * PC_MILLISECOND)
#define VARY_INTERVAL (25 * PC_MILLISECOND)
/* Left free under the limit, for the files that naming and the spool need. */
#define SPARE_DESCRIPTORS 8
#define FEWEST_FAULTS 16

/* The kernel's struct sigevent, as libcs disagree on how to name the thread in theirs. */
struct thread_sigevent {
    uint64_t value;
    int signal, notify, tid;
    int padding[11];
};

static struct timers {
    struct pc_sources sources;
    uint64_t random;
    int64_t varied_ns;
} timers;

void pc_timers_start(struct pc_sources sources) {
    timers = (struct timers){.sources = sources, .random = (uint64_t)pc_now()};
}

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

int pc_explain_refusal(int error) {
    if (pc_seccomp_probe_error())
        return PC_REFUSAL_UNTRIED << PC_ERRNO_BITS | pc_seccomp_probe_error();
    if (!pc_descriptors_are_private() && !pc_seccomp_is_filtered())
        return PC_REFUSAL_SHARED_TABLE << PC_ERRNO_BITS | error;
    /* The kernel's own word for perf_event_paranoid is EACCES. */
    bool may_be_filter = error == EPERM || error == ENOSYS;
    return may_be_filter && pc_seccomp_is_filtered() ? PC_REFUSAL_FILTER << PC_ERRNO_BITS | error
                                                     : error;
}

static int64_t within_limit(int64_t mean_ns) {
    int64_t shortest_ns = PC_MIN(timers.sources.shortest_event_ns, PC_SECOND);
    return PC_MAX(mean_ns, shortest_ns * FASTEST / PARTS);
}

int64_t pc_timers_step(const struct pc_thread *thread, bool in_kernel) {
    return thread->slot->event_ns && !in_kernel
               ? within_limit(timers.sources.period_ns)
               : PC_MAX(timers.sources.period_ns, timers.sources.tick_ns);
}

/* Steps of the golden ratio cover the range evenly, so few of a thread's periods are near any one
 * cycle of the program. */
static int64_t next_period(struct pc_thread *thread, int64_t mean_ns) {
    int64_t fraction = (int64_t)((thread->timers.phase += PC_HASH_FACTOR) >> 32);
    return within_limit(mean_ns) * PARTS / (SLOWEST + ((FASTEST - SLOWEST) * fraction >> 32));
}

/* Returns 0, or closes the event and returns an errno. */
static int start_signals(struct pc_thread *thread, int fd) {
    struct f_owner_ex owner = {F_OWNER_TID, thread->tid};
    pc_slot_bind_event(thread->slot, fd);
    if (!fcntl(fd, F_SETOWN_EX, &owner) && !fcntl(fd, F_SETSIG, timers.sources.signal) &&
        !fcntl(fd, F_SETFL, O_ASYNC) && !ioctl(fd, PERF_EVENT_IOC_ENABLE, 0))
        return 0;
    int error = errno;
    close(fd);
    return error;
}

/* The period is odd, so that it falls in step with few loops. Without this event, the samples of
 * time place all growth. */
static void start_faults(struct pc_thread *thread) {
    int64_t page_size = sysconf(_SC_PAGESIZE);
    int64_t period = (PC_MAX(timers.sources.memory_interval / page_size, FEWEST_FAULTS) - 1) | 1;
    int fd = pc_open_event((struct perf_event_attr){.config = PERF_COUNT_SW_PAGE_FAULTS_MIN,
                                                    .sample_period = (uint64_t)period,
                                                    .disabled = 1},
                           thread->tid);
    if (fd < 0)
        return;
    thread->slot->faults_fd = fd;
    thread->slot->faults_size = period * page_size;
    if (start_signals(thread, fd))
        thread->slot->faults_size = 0;
    else
        thread->timers.faults_fd = fd;
}

static int start_event(struct pc_thread *thread) {
    if (timers.sources.shortest_event_ns == INT64_MAX)
        return PC_REFUSAL_THROTTLING << PC_ERRNO_BITS;
    /* The first is of the faster half, as it may be a short window's only one. */
    thread->timers.phase = ~(uint64_t)pc_random_below(&timers.random, INT64_MAX) - PC_HASH_FACTOR;
    int64_t period_ns = next_period(thread, PC_MIN(timers.sources.period_ns, FIRST_PERIOD));
    int fd = pc_open_event((struct perf_event_attr){.config = PERF_COUNT_SW_TASK_CLOCK,
                                                    .sample_period = (uint64_t)period_ns,
                                                    .disabled = 1},
                           thread->tid);
    if (fd < 0)
        return pc_explain_refusal(errno);
    thread->slot->event_ns = thread->timers.period_ns = period_ns;
    int error = start_signals(thread, fd);
    if (error) {
        thread->slot->event_ns = 0;
        return error;
    }
    thread->timers.event_fd = fd;
    thread->timers.period_since_cpu_ns = pc_thread_cpu(thread->tid);
    thread->timers.event_since_cpu_ns = thread->timers.period_since_cpu_ns;
    return 0;
}

/* It fires at every tick that it counts, so that the handler can tell where each one hit. */
static int start_timer(struct pc_thread *thread, enum pc_ticks ticks) {
    struct thread_sigevent notify = {.value = pc_slot_timer_value(thread->slot),
                                     .signal = timers.sources.signal,
                                     .notify = SIGEV_THREAD_ID,
                                     .tid = thread->tid};
    struct itimerspec schedule = {pc_timespec(EVERY_TICK), pc_timespec(EVERY_TICK)};
    enum pc_cpu_clock clock = ticks == PC_ALL_TICKS ? PC_TICKS_ALL : PC_TICKS_USER;
    int timer;
    if (syscall(SYS_timer_create, pc_thread_clock(thread->tid, clock), &notify, &timer))
        return errno;
    thread->timers.timer = timer;
    thread->slot->ticks = ticks;
    return syscall(SYS_timer_settime, timer, 0, &schedule, NULL) ? errno : 0;
}

/* A thread that ends while it is being armed is routine. */
static int unless_gone(const struct pc_thread *thread, int error) {
    return error && error != ESRCH && pc_thread_cpu(thread->tid) >= 0 ? error : 0;
}

void pc_timers_arm(struct pc_thread *thread) {
    struct pc_slot *slot = thread->slot;
    enum pc_ticks ticks = timers.sources.ticks;
    slot->handler = (struct pc_handler_state){
        .user_ticks_ns = pc_read_clock(pc_thread_clock(thread->tid, PC_TICKS_USER)),
        .all_ticks_ns = pc_read_clock(pc_thread_clock(thread->tid, PC_TICKS_ALL)),
        .user = pc_pace_start(&timers.random, timers.sources.period_ns),
        .kernel = pc_pace_start(&timers.random, timers.sources.period_ns),
        .random = (uint64_t)pc_random_below(&timers.random, INT64_MAX),
        .faults_cpu_ns = timers.sources.memory_interval ? pc_thread_cpu(thread->tid) : 0};
    slot->event_ns = slot->faults_size = 0;
    slot->ticks = PC_NO_TICKS;
    pc_slot_publish();
    if (timers.sources.signal && !timers.sources.spares_events)
        thread->timers.event_error = unless_gone(thread, start_event(thread));
    if (ticks == PC_ALL_TICKS || (ticks == PC_USER_TICKS && !slot->event_ns))
        thread->timers.timer_error = unless_gone(thread, start_timer(thread, ticks));
    if (timers.sources.signal && timers.sources.memory_interval)
        start_faults(thread);
    int64_t cpu_ns = pc_thread_cpu(thread->tid);
    thread->timers.is_signal_free = !slot->event_ns && !slot->ticks && cpu_ns >= 0;
    thread->timers.armed = true;
    thread->balance = (struct pc_balance){.since_cpu_ns = cpu_ns};
}

/* A new period begins at once, so the time since the event last fired is lost. That favours no code
 * if the moment is a random one of the thread's running time. The next signals make up for it. */
static void vary(struct pc_thread *thread) {
    int64_t cpu_ns = pc_thread_cpu(thread->tid);
    int64_t used_ns = cpu_ns - thread->timers.period_since_cpu_ns;
    int64_t step_ns =
        PC_MAX(thread->timers.period_ns, PC_MIN(timers.sources.period_ns, FIRST_STEP_MAX));
    if (used_ns < STEPS_AT_ONE_PERIOD * step_ns || !pc_thread_is_running(thread, cpu_ns))
        return;
    int64_t period_ns = next_period(thread, timers.sources.period_ns);
    if (ioctl(thread->timers.event_fd, PERF_EVENT_IOC_PERIOD, &period_ns))
        return;
    int64_t lost_parts = used_ns % thread->timers.period_ns * PARTS / used_ns;
    thread->slot->event_ns = period_ns * PARTS / (PARTS - lost_parts);
    thread->timers.period_ns = period_ns;
    thread->timers.period_since_cpu_ns = cpu_ns;
}

void pc_timers_vary(int64_t now) {
    if (now - timers.varied_ns < VARY_INTERVAL)
        return;
    timers.varied_ns = now;
    PC_EACH_THREAD(thread) {
        uint32_t signals = thread->slot->signals;
        if (thread->timers.event_fd >= 0 && signals != thread->timers.signals)
            vary(thread);
        thread->timers.signals = signals;
    }
}

void pc_timers_disarm(struct pc_thread *thread) {
    if (thread->timers.event_fd >= 0)
        close(thread->timers.event_fd);
    if (thread->timers.faults_fd >= 0)
        close(thread->timers.faults_fd);
    if (thread->timers.timer >= 0)
        syscall(SYS_timer_delete, thread->timers.timer);
    thread->timers.event_fd = thread->timers.faults_fd = thread->timers.timer = -1;
    thread->timers.armed = thread->timers.is_signal_free = false;
}

int64_t pc_timers_final_cpu(const struct pc_thread *thread) {
    int64_t count;
    if (thread->timers.event_fd < 0 ||
        read(thread->timers.event_fd, &count, sizeof count) != sizeof count)
        return 0;
    return thread->timers.event_since_cpu_ns + count;
}

void pc_timers_write_notices(int64_t since_ns) {
    const struct pc_sources *sources = &timers.sources;
    int event_error = 0, timer_error = 0, signal_free_error = 0;
    bool has_event = false, lacks_kernel_ticks = false;
    PC_EACH_THREAD(thread) {
        if (thread->timers.event_error)
            *(thread->timers.is_signal_free ? &signal_free_error : &event_error) =
                thread->timers.event_error;
        timer_error = thread->timers.timer_error ? thread->timers.timer_error : timer_error;
        has_event |= thread->timers.event_fd >= 0;
        lacks_kernel_ticks |= thread->looks.until_ns > since_ns && sources->ticks != PC_ALL_TICKS;
    }
    if (sources->is_taken)
        pc_spool_notice(PC_NOTICE_NO_SIGNAL, since_ns, 0);
    else if (signal_free_error || !sources->signal)
        pc_spool_notice(PC_NOTICE_SIGNAL_FREE, since_ns,
                        signal_free_error ? signal_free_error : sources->refusal);
    if (event_error)
        pc_spool_notice(PC_NOTICE_NO_EVENT, since_ns, event_error);
    if (timer_error)
        pc_spool_notice(PC_NOTICE_NO_TIMER, since_ns, timer_error);
    if (lacks_kernel_ticks)
        pc_spool_notice(PC_NOTICE_NO_KERNEL_TICKS, since_ns, 0);
    if (has_event && within_limit(sources->period_ns) > sources->period_ns)
        pc_spool_notice(PC_NOTICE_RATE_LIMIT, since_ns, 0);
}
