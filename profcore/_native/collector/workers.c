#include "collector/workers.h"

#include "asyncio/tasks.h"
#include "base/clock.h"
#include "capture/callers.h"
#include "collector/wall.h"
#include "cpython/interpreter.h"
#include "spool/definitions.h"
#include "stacks/interleave.h"

/* Whoever reads a window looks back a little further than this, so all is said again this often. */
#define REPEAT_INTERVAL (80 * PC_MILLISECOND)
#define WAKES_PER_INTERVAL 6
#define WAITS_PER_PASS 8
/* A new thread that has no Python state for this long is not starting as a Python thread. */
#define SETTLING PC_MILLISECOND

static struct workers {
    int64_t repeated_ns;
    bool has_seen_worker, has_new_samples;
} workers;

/* Such a record is no sample, and must not be counted as a lost one. */
static void write_unless_full(const struct pc_spooled_sample *record) {
    if (pc_spool_has_room())
        pc_spool_sample(record);
}

static void set_place(struct pc_thread *thread, struct pc_spooled_sample place) {
    place.thread = thread->serial;
    place.kind = PC_SAMPLE_CALLER;
    write_unless_full(&place);
    if (place.time_ns >= thread->caller.place.time_ns)
        thread->caller.place = place;
}

void pc_workers_take_caller(const struct pc_capture *capture) {
    struct pc_thread *thread = &pc_threads[capture->slot];
    struct pc_spooled_sample place = capture->sample, *last = &thread->caller.place;
    if (!thread->tid || thread->serial != place.thread)
        return;
    if (capture->raw.python.count && pc_spool_has_room()) {
        struct pc_mixed_stack mixed = pc_interleave(&capture->raw, (struct pc_settings){0}, false);
        place.node = mixed.node;
        place.task = pc_task_confirm(place.task, mixed.in_coroutine);
    }
    if (place.task) /* for its name */
        pc_task_sample_other(thread->tid);
    if (place.node != last->node || place.task != last->task || place.cpu_ns != last->cpu_ns)
        set_place(thread, place);
}

static void repeat(int64_t time_ns) {
    workers.repeated_ns = time_ns;
    pc_callers.wakes_left = WAKES_PER_INTERVAL;
    for (int i = 0; i < PC_KNOWN_SITES; i++)
        pc_callers.known_sites[i] = 0;
    PC_EACH_THREAD(thread) {
        struct pc_spooled_sample place = thread->caller.place;
        if (place.node && place.time_ns < time_ns) {
            place.time_ns = time_ns;
            write_unless_full(&place);
        }
    }
}

void pc_workers_take_sample(struct pc_thread *worker, int64_t time_ns) {
    workers.has_seen_worker = workers.has_new_samples = true;
    if (time_ns - workers.repeated_ns > REPEAT_INTERVAL)
        repeat(time_ns);
    if (worker->caller.announced_ns == workers.repeated_ns)
        return;
    worker->caller.announced_ns = workers.repeated_ns;
    write_unless_full(&(struct pc_spooled_sample){
        .time_ns = time_ns, .thread = worker->serial, .kind = PC_SAMPLE_WORKER});
}

static void forget_place(struct pc_thread *thread) {
    thread->slot->caller.state = thread->slot->caller.cpu_ns = 0;
    if (thread->caller.place.node)
        set_place(thread, (struct pc_spooled_sample){.time_ns = pc_now()});
}

static void publish_states(bool is_first) {
    int64_t now = pc_now();
    bool is_unsettled = false;
    pc_python_states_refresh();
    PC_EACH_THREAD(thread) {
        struct pc_caller_state *caller = &thread->slot->caller;
        if (caller->state && thread->ran_ns < thread->caller.published_ns)
            continue;
        uint64_t state = pc_python_state_of(thread->tid);
        thread->caller.published_ns = now;
        if (state) {
            caller->task_tag = pc_task_tag_of(thread->tid);
            caller->state = state;
            continue;
        }
        forget_place(thread);
        if (is_first) /* Its own samples may all fall in callbacks. */
            thread->slot->is_worker = true;
        is_unsettled |= !thread->slot->is_worker && now - thread->found_ns < SETTLING;
    }
    pc_callers.are_outdated = is_unsettled;
}

/* Returns whether it tried. */
static bool read_wait(struct pc_thread *thread, struct pc_settings settings) {
    const struct pc_spooled_sample *last = &thread->caller.place;
    if (!last->node || !last->cpu_ns || last->detail)
        return false;
    struct pc_caller_state *caller = &thread->slot->caller;
    uint64_t site = caller->site;
    int64_t cpu_ns = pc_thread_cpu(thread->tid), now = pc_now();
    struct pc_spooled_sample wait = pc_wall_read(thread, cpu_ns, true, settings);
    if (!wait.node || wait.kind == PC_SAMPLE_GIL)
        return true;
    if (atomic_exchange(&caller->cpu_ns, cpu_ns) == cpu_ns)
        pc_callers.known_sites[site % PC_KNOWN_SITES] = site;
    wait.time_ns = now;
    wait.cpu_ns = cpu_ns;
    wait.detail = 1;
    set_place(thread, wait);
    return true;
}

static void read_waits(struct pc_settings settings) {
    static int slot;
    for (int seen = 0, read = 0; seen < pc_slot_count && read < WAITS_PER_PASS; seen++) {
        struct pc_thread *thread = &pc_threads[slot = (slot + 1) % pc_slot_count];
        read += thread->tid && !thread->died_ns && read_wait(thread, settings);
    }
}

void pc_workers_start(struct pc_settings settings) {
    workers = (struct workers){0};
    pc_callers.wakes_left = WAKES_PER_INTERVAL;
    pc_callers.are_wanted = settings.native;
    if (pc_callers.are_wanted)
        publish_states(true);
}

void pc_workers_follow(struct pc_settings settings, bool wall) {
    if (wall && pc_callers.are_wanted) {
        pc_callers.are_wanted = false;
        PC_EACH_THREAD(thread) {
            forget_place(thread);
        }
    } else if (!wall && !pc_callers.are_wanted) {
        pc_workers_start(settings);
    }
    if (!pc_callers.are_wanted || !workers.has_seen_worker)
        return;
    if (workers.has_new_samples || pc_callers.are_outdated)
        publish_states(false);
    if (workers.has_new_samples)
        read_waits(settings);
    workers.has_new_samples = false;
}

void pc_workers_thread_started(void) {
    pc_callers.are_outdated = true;
}

void pc_workers_thread_ended(struct pc_thread *thread) {
    forget_place(thread);
}

void pc_workers_hold(void) {
    workers.repeated_ns = 0;
    PC_EACH_THREAD(thread) {
        pc_definition_hold(PC_RECORD_NODES, thread->caller.place.node);
    }
}
