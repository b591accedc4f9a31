#include "collector/collector.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/prctl.h>

#include "asyncio/tasks.h"
#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/futex.h"
#include "capture/handler.h"
#include "capture/wake.h"
#include "collector/drain.h"
#include "collector/last_thread.h"
#include "collector/sideband.h"
#include "collector/signals.h"
#include "collector/wall.h"
#include "cpython/code_cache.h"
#include "cpython/interpreter.h"
#include "os/descriptors.h"
#include "os/safe_read.h"
#include "os/seccomp.h"
#include "stacks/intern.h"
#include "stacks/mappings.h"
#include "stacks/unwind_cache.h"

#define DRAIN_INTERVAL (10 * PC_MILLISECOND)
#define QUIET_INTERVAL (25 * PC_MILLISECOND)
/* Waking costs more than the work. The tree's first process is seldom killed, and no ancestor's
 * window can change behind its back, so it waits longer. */
#define FIRST_PROCESS_INTERVAL (40 * PC_MILLISECOND)
#define PATIENCE (5 * PC_SECOND)
#define STACK_SIZE (512 * 1024)
#define RING_MIN (8 * 1024 * 1024)
#define RING_MAX (64 * 1024 * 1024)
#define RING_PER_PROCESSOR (2 * 1024 * 1024)
#define INTRODUCTIONS_MAX 64
#define OWN_CPU_STEP (2 * PC_MILLISECOND)

static struct collector {
    pthread_t thread;
    bool running;
    _Atomic int error;
    _Atomic bool stopping;
    uint32_t asked, answered;
    _Atomic int introduced[INTRODUCTIONS_MAX];
    _Atomic unsigned introductions;

    /* The thread's own. */
    struct pc_settings settings;
    int signal;
    bool wall, mappings_are_stale, isolation_is_owed;
    int64_t next_wall_ns, written_ns, sampled_ns, noted_ns, noted_cpu_ns;
} collector;

void pc_collector_introduce(int tid) {
    collector.introduced[collector.introductions++ % INTRODUCTIONS_MAX] = tid;
    pc_wake_collector();
}

static void meet_introduced_threads(void) {
    for (int i = 0; i < INTRODUCTIONS_MAX; i++)
        if (collector.introduced[i])
            pc_thread_started(atomic_exchange(&collector.introduced[i], 0));
}

static void set_wall(bool wall) {
    if (collector.wall && !wall)
        pc_wall_stop(collector.settings);
    if (wall && !collector.wall) {
        pc_wall_start();
        collector.next_wall_ns = 0;
    }
    collector.wall = wall;
}

static void disarm(void) {
    set_wall(false);
    pc_watch_poll();
    pc_tasks_sweep(true);
    pc_threads_stop();
    pc_handler_configure((struct pc_settings){0});
    pc_drain(collector.settings);
    pc_threads_release();
    pc_codes_clear();
    collector.settings = (struct pc_settings){0};
}

/* It is put off while a seccomp filter, which might kill for it, cannot be tried. */
static void isolate_late(void) {
    if (!collector.isolation_is_owed || pc_seccomp_probe_error())
        return;
    /* After a change of user or root, the descriptor that we have is the only way to the spool. */
    int trial = pc_open(pc_own_spool_path(), O_RDWR | O_NOFOLLOW);
    if (trial < 0 && !pc_is_in_memory(pc_own_spool_path()))
        return;
    close(trial);
    collector.isolation_is_owed = false;
    pc_saferead_close();
    pc_spool_close();
    pc_descriptors_isolate();
    pc_spool_reopen();
}

static void arm(struct pc_settings settings, int signal) {
    collector.settings = settings;
    collector.signal = signal;
    pc_seccomp_probe();
    isolate_late();
    pc_saferead_open();
    pc_watch_open();
    collector.mappings_are_stale = settings.native;
    pc_handler_configure(settings);
    pc_threads_start(signal, settings.period_ns);
}

static void follow(struct pc_settings wanted) {
    struct pc_settings current = collector.settings;
    /* Asked in every pass, as the host may take or reset the signal at any time. */
    int signal = wanted.period_ns ? pc_signal_claim() : 0;
    bool same = wanted.period_ns == current.period_ns && wanted.native == current.native &&
                wanted.frame_pointers_only == current.frame_pointers_only;
    if (current.period_ns && (!same || signal != collector.signal || pc_seccomp_retry()))
        disarm();
    if (wanted.period_ns && !collector.settings.period_ns) {
        PC_STORE(pc_own_page()->recording, 1);
        arm(wanted, signal);
    }
}

static void refresh_stale_mappings(void) {
    if (collector.mappings_are_stale)
        pc_mappings_refresh();
    collector.mappings_are_stale = false;
}

/* Returns how long to sleep. */
static int64_t record(const struct pc_wish *wish, bool flush) {
    int64_t now = pc_now();
    if (wish->wall || atomic_load(&pc_captures.head) != atomic_load(&pc_captures.tail))
        refresh_stale_mappings();
    meet_introduced_threads();
    pc_tasks_sweep(flush);
    if (pc_drain(collector.settings))
        collector.sampled_ns = now;
    pc_threads_audit(now, flush);
    set_wall(wish->wall);
    if (collector.wall && flush)
        pc_wall_flush(collector.settings);
    else if (collector.wall && now >= collector.next_wall_ns)
        collector.next_wall_ns = pc_wall_tick(collector.settings);

    bool busy = now - collector.sampled_ns < QUIET_INTERVAL || !pc_threads_are_watched();
    int64_t sleep_ns = busy ? DRAIN_INTERVAL : QUIET_INTERVAL;
    if (pc_own_page() == pc_control_first_page() && pc_threads_are_watched())
        sleep_ns = FIRST_PROCESS_INTERVAL;
    if (collector.wall)
        sleep_ns = PC_MIN(sleep_ns, collector.next_wall_ns - pc_now());
    return PC_MAX(sleep_ns, PC_MICROSECOND);
}

static void answer(uint32_t question) {
    if (question != PC_LOAD(collector.answered)) {
        PC_STORE(collector.answered, question);
        pc_futex_wake(&collector.answered);
    }
}

/* An ancestor compares its descendants' CPU time with their samples, and this is in none. */
static void note_own_cpu(void) {
    int64_t cpu_ns = pc_own_page() == pc_control_first_page() ? 0 : pc_thread_cpu(0);
    if (cpu_ns - collector.noted_cpu_ns < OWN_CPU_STEP)
        return;
    pc_spool_notice(PC_NOTICE_OWN_CPU, collector.noted_ns, cpu_ns - collector.noted_cpu_ns);
    collector.noted_ns = pc_now();
    collector.noted_cpu_ns = cpu_ns;
}

/* One round of work and sleep. False when the thread is to end. */
static bool serve(void) {
    struct pc_page *page = pc_own_page();
    pc_wake.woken = false;
    uint32_t doorbell = pc_control_doorbell(), question = PC_LOAD(collector.asked);
    bool stopping = collector.stopping;
    int64_t now = pc_now(), sleep_ns = 0;
    struct pc_wish wish = pc_control_wish(now);
    bool flush = wish.flush_ns > page->flushed_ns;

    follow(stopping || PC_LOAD(page->ending) ? (struct pc_settings){0} : wish.settings);
    bool recording = collector.settings.period_ns;
    if (recording)
        sleep_ns = record(&wish, flush);
    if (flush || !recording || now - collector.written_ns >= DRAIN_INTERVAL / 2) {
        note_own_cpu();
        pc_spool_write(wish.spool_limit, flush || !recording);
        collector.written_ns = now;
    }
    if (flush)
        PC_STORE(page->flushed_ns, now);
    if (!recording)
        PC_STORE(page->recording, 0);
    answer(question);
    refresh_stale_mappings(); /* A window need not wait for this. */

    if (recording && !pc_wake.woken)
        pc_watch_sleep(sleep_ns);
    else if (!recording && !stopping)
        pc_control_wait(doorbell);
    return !stopping;
}

static void *run(void *unused) {
    prctl(PR_SET_NAME, "profcore");
    pc_stack_calibrate();
    pc_seccomp_probe();
    pc_descriptors_isolate();
    collector.isolation_is_owed = pc_seccomp_probe_error();
    /* Until it asks, the thread that started us may have a mask that is not its own. */
    while (!PC_LOAD(collector.asked))
        pc_futex_wait(&collector.asked, 0, PATIENCE);
    if (!pc_spool_open()) {
        collector.error = errno;
        answer(PC_LOAD(collector.asked));
        return unused;
    }
    PC_STORE(pc_own_page()->collector_tid, pc_wake.tid = pc_tid());
    while (serve()) {
    }
    pc_wake.tid = 0;
    pc_mappings_clear();
    pc_stacks_clear();
    pc_trunks_clear();
    pc_watch_close();
    pc_saferead_close();
    pc_spool_close();
    return unused;
}

static bool await_answer(uint32_t question) {
    int64_t deadline_ns = pc_now() + PATIENCE;
    for (uint32_t answered; (int32_t)((answered = PC_LOAD(collector.answered)) - question) < 0;) {
        int64_t left_ns = deadline_ns - pc_now();
        if (left_ns <= 0)
            return false;
        pc_futex_wait(&collector.answered, answered, left_ns);
    }
    return true;
}

bool pc_collector_is_running(void) {
    return collector.running;
}

bool pc_collector_sync(void) {
    if (!collector.running || pc_wake.pid != getpid())
        return false;
    uint32_t question = __atomic_add_fetch(&collector.asked, 1, __ATOMIC_SEQ_CST);
    pc_control_ring();
    pc_wake_collector();
    return await_answer(question);
}

PC_RESET_AFTER_FORK(collector) {
    collector = (struct collector){0};
}

static bool create_ring(void) {
    size_t size = RING_MIN;
    while (size < RING_MAX && size < RING_PER_PROCESSOR * (size_t)sysconf(_SC_NPROCESSORS_ONLN))
        size *= 2;
    return pc_ring_create(&pc_captures, size);
}

static int create_thread(void) {
    pthread_attr_t attributes;
    sigset_t all, before;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&collector.thread, &attributes, run, NULL);
    if (error == EINVAL) /* the host's thread-local data does not fit */
        error = pthread_create(&collector.thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

int pc_collector_start(void) {
    if (collector.running)
        return EBUSY;
    if (!pc_captures.bytes && !create_ring())
        return ENOMEM;
    if (pc_trunks_create())
        pc_shadows_create();
    collector = (struct collector){.noted_ns = pc_now()};
    pc_wake.pid = getpid();
    pc_python_states_start();
    pc_count_thread();
    int error = create_thread();
    if (error)
        return error;
    PC_STORE(collector.asked, 1);
    pc_futex_wake(&collector.asked);
    await_answer(1);
    if (collector.error)
        pthread_join(collector.thread, NULL);
    collector.running = !collector.error;
    return collector.error;
}

bool pc_collector_stop(void) {
    if (!collector.running)
        return true;
    collector.stopping = true;
    pc_control_ring();
    pc_wake_collector();
    struct timespec deadline = pc_timespec(pc_read_clock(CLOCK_REALTIME) + PATIENCE);
    collector.running = pthread_timedjoin_np(collector.thread, NULL, &deadline) != 0;
    return !collector.running;
}
