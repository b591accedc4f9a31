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
#include "collector/dump.h"
#include "collector/looks.h"
#include "collector/memory.h"
#include "collector/rotation.h"
#include "collector/rss.h"
#include "collector/reader.h"
#include "collector/resident.h"
#include "collector/sideband.h"
#include "collector/stays.h"
#include "collector/timers.h"
#include "collector/wall.h"
#include "collector/workers.h"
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
#define CONTINUOUS_INTERVAL (125 * PC_MILLISECOND)
#define DUMP_INTERVAL PC_MILLISECOND
#define FASTEST_LOOKS PC_MILLISECOND
#define DUTY_DIVISOR 12 /* looks take at most one part in this of a core */
#define SYNC_TIMEOUT (5 * PC_SECOND)
#define STACK_SIZE (512 * 1024)
#define RING_MIN (8 * 1024 * 1024)
#define RING_MAX (64 * 1024 * 1024)
#define RING_PER_PROCESSOR (2 * 1024 * 1024)
#define NEW_THREADS_MAX 64
#define OWN_CPU_STEP (2 * PC_MILLISECOND)

static struct collector {
    pthread_t thread;
    bool running;
    _Atomic int error;
    _Atomic bool stopping;
    uint32_t asked, answered; /* numbers of calls of pc_collector_sync; futex words */
    _Atomic int new_threads[NEW_THREADS_MAX];
    _Atomic unsigned new_thread_count;

    /* The thread's own. */
    struct pc_settings settings;
    struct pc_sources sources;
    uint64_t random;
    bool wall, mappings_are_stale, isolation_is_owed, was_visited;
    int64_t next_look_ns, due_ns; /* the second is that of its next regular pass */
    int64_t written_ns, sampled_ns, own_cpu_since_ns, own_cpu_ns;
} collector;

void pc_collector_add_thread(int tid) {
    collector.new_threads[collector.new_thread_count++ % NEW_THREADS_MAX] = tid;
    pc_wake_collector();
}

static void add_new_threads(void) {
    for (int i = 0; i < NEW_THREADS_MAX; i++)
        if (collector.new_threads[i])
            pc_thread_started(atomic_exchange(&collector.new_threads[i], 0));
}

static void set_wall(bool wall) {
    if (collector.wall && !wall)
        pc_wall_stop(collector.settings);
    if (wall && !collector.wall) {
        pc_wall_start();
        collector.next_look_ns = 0;
    }
    collector.wall = wall;
}

static void disarm(void) {
    set_wall(false);
    pc_sideband_poll();
    pc_tasks_sweep(true);
    pc_threads_stop();
    pc_handler_configure((struct pc_settings){0});
    pc_drain(collector.settings);
    pc_resident_settle();
    pc_rss_follow(pc_now(), true);
    pc_threads_release();
    pc_codes_clear();
    collector.settings = (struct pc_settings){0};
}

/* Takes the private descriptor table, if that was put off because no probe could tell whether a
 * seccomp filter kills for it. */
static void isolate_late(void) {
    if (!collector.isolation_is_owed || pc_seccomp_probe_error())
        return;
    /* After a change of user or root, the descriptor that we have is the only way to the spool. */
    int trial = pc_open(pc_own_spool_path(), O_RDWR | O_NOFOLLOW);
    if (trial < 0)
        return;
    close(trial);
    collector.isolation_is_owed = false;
    pc_safe_read_close();
    pc_spool_close();
    pc_descriptors_isolate();
    pc_spool_reopen();
}

static void arm(struct pc_settings settings) {
    collector.settings = settings;
    pc_seccomp_probe();
    isolate_late();
    pc_safe_read_open();
    int error = pc_sideband_open();
    collector.sources = pc_sources_choose(settings, error ? pc_explain_refusal(error) : 0);
    collector.mappings_are_stale = settings.native;
    pc_handler_configure(settings);
    pc_threads_start(collector.sources);
    pc_workers_start(settings);
    pc_rss_restart();
    pc_resident_restart();
}

static void apply_settings(struct pc_settings wanted) {
    struct pc_settings current = collector.settings;
    bool same = wanted.period_ns == current.period_ns && wanted.native == current.native &&
                wanted.frame_pointers_only == current.frame_pointers_only &&
                wanted.signals == current.signals &&
                wanted.is_continuous == current.is_continuous &&
                wanted.memory_interval == current.memory_interval;
    if (current.period_ns &&
        (!same || pc_sources_are_outdated(&collector.sources, pc_now()) || pc_seccomp_retry()))
        disarm();
    if (wanted.period_ns && !collector.settings.period_ns) {
        PC_STORE(pc_own_page()->recording, 1);
        arm(wanted);
    }
}

static void refresh_stale_mappings(void) {
    if (collector.mappings_are_stale)
        pc_mappings_refresh();
    collector.mappings_are_stale = false;
}

/* Looks at the threads from outside. The intervals are random, so that no cycle of the program can
 * fall in step with them. */
static void look(int64_t now) {
    int64_t cpu_before_ns = pc_thread_cpu(0);
    if (pc_looks_are_wanted(now))
        pc_looks_take(collector.settings, collector.next_look_ns);
    if (collector.wall)
        pc_wall_tick(collector.settings);
    int64_t cost_ns = pc_thread_cpu(0) - cpu_before_ns;
    int64_t mean_ns = PC_MAX(FASTEST_LOOKS, collector.settings.period_ns);
    /* One costly round, such as the first, must not blind the next ones for long. */
    mean_ns = PC_MAX(mean_ns, PC_MIN(cost_ns * DUTY_DIVISOR, cost_ns + 20 * mean_ns));
    collector.next_look_ns = now + mean_ns / 2 + pc_random_below(&collector.random, mean_ns);
}

static int64_t interval_of_passes(const struct pc_request *request, int64_t now) {
    bool is_told_of_threads = pc_threads_have_sideband();
    int64_t quiet_ns = now - collector.sampled_ns;
    if (request->settings.is_continuous && !request->wall)
        return is_told_of_threads || quiet_ns > CONTINUOUS_INTERVAL ? CONTINUOUS_INTERVAL
                                                                    : QUIET_INTERVAL;
    if (pc_own_page() == pc_control_first_page() && is_told_of_threads)
        return FIRST_PROCESS_INTERVAL;
    return quiet_ns < QUIET_INTERVAL || !is_told_of_threads ? DRAIN_INTERVAL : QUIET_INTERVAL;
}

/* Returns how long to sleep. */
static int64_t record(const struct pc_request *request, bool flush) {
    int64_t now = pc_now();
    bool is_due = now >= collector.due_ns;
    if (is_due) {
        pc_timers_vary(now);
        pc_looks_probe(collector.settings, now);
    }
    if (request->wall || request->dump_ns ||
        atomic_load(&pc_captures.head) != atomic_load(&pc_captures.tail))
        refresh_stale_mappings();
    add_new_threads();
    pc_tasks_sweep(flush);
    if (pc_drain(collector.settings))
        collector.sampled_ns = now;
    pc_threads_audit(now, flush);
    if (flush)
        pc_resident_settle();
    pc_rss_follow(now, flush || collector.sampled_ns == now);
    set_wall(request->wall);
    pc_workers_follow(collector.settings, collector.wall);
    bool is_looking = collector.wall || pc_looks_are_wanted(now);
    if (collector.wall && flush)
        pc_wall_flush(collector.settings);
    else if (is_looking && now >= collector.next_look_ns)
        look(pc_now());

    int64_t sleep_ns = interval_of_passes(request, now);
    /* Whoever wakes the collector early does not move its next pass. */
    int64_t due_ns = now + sleep_ns - pc_random_below(&collector.random, sleep_ns / 4);
    if (is_due || now + sleep_ns < collector.due_ns)
        collector.due_ns = due_ns;
    due_ns = is_looking ? PC_MIN(collector.due_ns, collector.next_look_ns) : collector.due_ns;
    return PC_MAX(due_ns - pc_now(), PC_MICROSECOND);
}

static void answer(uint32_t question) {
    if (question != PC_LOAD(collector.answered)) {
        PC_STORE(collector.answered, question);
        pc_futex_wake(&collector.answered);
    }
}

/* An ancestor compares its descendants' CPU time with their samples. The collector's own time is in
 * no sample, and would be reported as not captured. */
static void write_own_cpu(void) {
    int64_t cpu_ns = pc_own_page() == pc_control_first_page() ? 0 : pc_thread_cpu(0);
    if (cpu_ns - collector.own_cpu_ns < OWN_CPU_STEP)
        return;
    pc_spool_notice(PC_NOTICE_OWN_CPU, collector.own_cpu_since_ns, cpu_ns - collector.own_cpu_ns);
    collector.own_cpu_since_ns = pc_now();
    collector.own_cpu_ns = cpu_ns;
}

/* A process that only visitors have sampled has no reader, which would delete those samples. */
static void forget_visit(const struct pc_request *request) {
    if (collector.was_visited && !request->is_visited && request->serves_no_window) {
        pc_rotate(collector.settings);
        pc_segments_discard();
        if (!collector.settings.period_ns)
            pc_sideband_close();
    }
    collector.was_visited = request->is_visited;
}

/* One round of work and sleep. False when the thread is to end. */
static bool run_round(void) {
    struct pc_page *page = pc_own_page();
    pc_wake.woken = false;
    uint32_t doorbell = pc_control_doorbell(), question = PC_LOAD(collector.asked);
    bool stopping = collector.stopping;
    pc_reader_supervise(pc_now());
    int64_t now = pc_now(), sleep_ns = 0;
    struct pc_request request = pc_control_request(now);
    bool flush = request.flush_ns > page->flushed_ns;

    /* An exec may fail, and the blocks are then still there. */
    bool has_ended = stopping || PC_LOAD(page->ending) == PC_ENDING_EXITED;
    int64_t memory_interval = has_ended ? 0 : request.settings.memory_interval;
    if (!memory_interval)
        pc_memory_follow(0);
    apply_settings(stopping || PC_LOAD(page->ending) ? (struct pc_settings){0} : request.settings);
    pc_memory_follow(memory_interval);
    bool recording = collector.settings.period_ns;
    if (recording)
        sleep_ns = record(&request, flush);
    int64_t next_stays_ns = stopping ? 0 : pc_stays_follow(now, recording);
    bool is_dumping = recording && request.dump_ns;
    bool has_dumped = is_dumping && pc_dump(request.dump_ns, collector.settings);
    if (flush || has_dumped || !recording || now - collector.written_ns >= DRAIN_INTERVAL / 2) {
        write_own_cpu();
        pc_spool_write(request.spool_limit);
        if (!is_dumping && pc_spool_is_due())
            pc_rotate(collector.settings);
        collector.written_ns = now;
    }
    if (has_dumped)
        PC_STORE(page->dumped_ns, request.dump_ns);
    if (is_dumping)
        sleep_ns = PC_MIN(sleep_ns, DUMP_INTERVAL);
    forget_visit(&request);
    if (flush)
        PC_STORE(page->flushed_ns, now);
    if (!recording)
        PC_STORE(page->recording, 0);
    answer(question);
    refresh_stale_mappings(); /* A window need not wait for this. */

    pc_modules_set_resting(true);
    if (recording && !pc_wake.woken)
        pc_sideband_sleep(sleep_ns);
    else if (!recording && !stopping)
        pc_control_wait(doorbell, PC_MIN(pc_spool_patience_ns(), next_stays_ns));
    pc_modules_set_resting(false);
    return !stopping;
}

static void *thread_main(void *unused) {
    pc_modules_set_resting(false);
    prctl(PR_SET_NAME, "profcore");
    prctl(PR_SET_TIMERSLACK, 1); /* With slack, it would tend to wake with the program's timers. */
    pc_stack_calibrate();
    pc_seccomp_probe();
    pc_descriptors_isolate();
    collector.isolation_is_owed = pc_seccomp_probe_error();
    /* The thread that started us blocks all signals for that, and would be taken for one that
     * cannot be sampled. It asks its first question once its own mask is back. */
    while (!PC_LOAD(collector.asked))
        pc_futex_wait(&collector.asked, 0, SYNC_TIMEOUT);
    if (!pc_spool_open()) {
        collector.error = errno;
        answer(PC_LOAD(collector.asked));
        return unused;
    }
    PC_STORE(pc_own_page()->collector_tid, pc_wake.tid = pc_tid());
    while (run_round()) {
    }
    pc_wake.tid = 0;
    pc_stays_clear();
    pc_mappings_clear();
    pc_stacks_clear();
    pc_unwind_cache_clear();
    pc_sideband_close();
    pc_safe_read_close();
    pc_spool_close();
    return unused;
}

static bool await_answer(uint32_t question) {
    int64_t deadline_ns = pc_now() + SYNC_TIMEOUT;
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
    pc_control_notify();
    pc_wake_collector();
    return await_answer(question);
}

PC_RESET_AFTER_FORK(collector) {
    collector = (struct collector){0};
}

static bool create_ring(void) {
    static size_t size; /* A forked child need not count the processors again. */
    size_t wanted = size ? 0 : RING_PER_PROCESSOR * (size_t)sysconf(_SC_NPROCESSORS_ONLN);
    for (size = PC_MAX(size, RING_MIN); size < PC_MIN(wanted, RING_MAX);)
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
    int error = pthread_create(&collector.thread, &attributes, thread_main, NULL);
    if (error == EINVAL) /* the program's thread-local data does not fit */
        error = pthread_create(&collector.thread, NULL, thread_main, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

int pc_collector_start(void) {
    if (collector.running)
        return EBUSY;
    if (!pc_captures.bytes && !create_ring())
        return ENOMEM;
    if (pc_unwind_cache_create())
        pc_baselines_create();
    collector = (struct collector){.own_cpu_since_ns = pc_now(), .random = (uint64_t)pc_now()};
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
    pc_control_notify();
    pc_wake_collector();
    struct timespec deadline = pc_timespec(pc_read_clock(CLOCK_REALTIME) + SYNC_TIMEOUT);
    collector.running = pthread_timedjoin_np(collector.thread, NULL, &deadline) != 0;
    return !collector.running;
}
