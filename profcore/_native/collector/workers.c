#include "collector/workers.h"

#include "asyncio/tasks.h"
#include "base/clock.h"
#include "capture/callers.h"
#include "capture/stacks.h"
#include "collector/wall.h"
#include "cpython/interpreter.h"
#include "os/safe_read.h"
#include "spool/definitions.h"
#include "stacks/interleave.h"

/* Whoever reads a window looks back a little further than this, so all is said again this often. */
#define REPEAT_INTERVAL (80 * PC_MILLISECOND)
#define WAKES_PER_INTERVAL 6
#define WAITS_PER_PASS 8
/* A new thread that has no Python state for this long is not starting as a Python thread. */
#define SETTLING PC_MILLISECOND

/* A thread that stands still may only lack a processor, and then has no wait to read. */
#define TRIES_PER_SITE 16
/* A line may call different things, so a wait of this length is read even at a known site. */
#define LONG_WAIT (10 * PC_MILLISECOND)

static struct workers {
    int64_t repeated_ns;
    bool has_seen_worker, has_new_samples;
} workers;

/* In the order of `pc_callers.known_sites`. */
static struct site {
    uint64_t key;
    uint32_t node, tries; /* of a wait there, in this segment */
    int64_t written_ns;
} sites[PC_KNOWN_SITES];

static struct site *site_at(uint64_t key) {
    struct site *site = &sites[key % PC_KNOWN_SITES];
    if (site->key != key) {
        *site = (struct site){.key = key};
        pc_callers.known_sites[key % PC_KNOWN_SITES] = 0;
    }
    return site;
}

static void forget_sites(void) {
    for (uint64_t i = 0; i < PC_KNOWN_SITES; i++)
        if (sites[i].key)
            pc_callers.known_sites[i] = sites[i].key = 0;
}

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

static void write_site(struct site *site, const struct pc_spooled_sample *place) {
    if (!site->node || place->time_ns - site->written_ns < REPEAT_INTERVAL)
        return;
    site->written_ns = place->time_ns;
    write_unless_full(&(struct pc_spooled_sample){.time_ns = place->time_ns,
                                                  .node = site->node,
                                                  .thread = place->thread,
                                                  .kind = PC_SAMPLE_CALL_SITE});
}

void pc_workers_take_caller(const struct pc_capture *capture) {
    struct pc_thread *thread = &pc_threads[capture->slot];
    struct pc_spooled_sample place = capture->sample, *last = &thread->caller.place;
    if (!thread->tid || thread->serial != place.thread)
        return;
    thread->caller.site = place.detail;
    place.detail = 0;
    if (place.cpu_ns)
        write_site(site_at(thread->caller.site), &place);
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
    PC_EACH_THREAD(thread) {
        struct pc_spooled_sample place = thread->caller.place;
        if (place.node && place.time_ns < time_ns) {
            place.time_ns = time_ns;
            write_unless_full(&place);
        }
    }
}

/* Returns a pc_caller_obstacle, or 0. */
static uint64_t obstacle_for(const struct pc_thread *worker) {
    char copy;
    if (!pc_captures_native)
        return PC_OBSTACLE_PYTHON_ONLY;
    bool can_read = worker->slot->may_call && pc_read_in_handler((uint64_t)&workers, &copy, 1);
    return can_read ? 0 : PC_OBSTACLE_NO_READV;
}

void pc_workers_take_sample(struct pc_thread *worker, int64_t time_ns) {
    workers.has_seen_worker = workers.has_new_samples = pc_captures_native;
    if (time_ns - workers.repeated_ns > REPEAT_INTERVAL)
        repeat(time_ns);
    if (worker->caller.announced_ns == workers.repeated_ns)
        return;
    worker->caller.announced_ns = workers.repeated_ns;
    write_unless_full(&(struct pc_spooled_sample){.time_ns = time_ns,
                                                  .detail = obstacle_for(worker),
                                                  .thread = worker->serial,
                                                  .kind = PC_SAMPLE_WORKER});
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
    struct site *site = site_at(thread->caller.site);
    int64_t cpu_ns = pc_thread_cpu(thread->tid), now = pc_now();
    bool is_there = cpu_ns == last->cpu_ns;
    if (site->node && !(is_there && now - last->time_ns > LONG_WAIT))
        return false;
    struct pc_spooled_sample wait = pc_wall_read(thread, cpu_ns, true, settings);
    bool is_read = wait.node && wait.kind != PC_SAMPLE_GIL;
    if (is_read && is_there)
        *site = (struct site){site->key, wait.node, .written_ns = now};
    if (site->node || (is_there && ++site->tries >= TRIES_PER_SITE))
        pc_callers.known_sites[site - sites] = site->key;
    if (!is_read)
        return true;
    thread->slot->caller.cpu_ns = cpu_ns;
    wait.time_ns = now;
    wait.cpu_ns = cpu_ns;
    wait.detail = 1;
    set_place(thread, wait);
    return true;
}

/* Of the idle threads, or of the others. Apart, so that many idle ones keep no caller waiting. */
static void read_waits(struct pc_settings settings, bool idle) {
    static int last_slots[2];
    int64_t now = pc_now();
    int *slot = &last_slots[idle];
    for (int seen = 0, read = 0; seen < pc_slot_count && read < WAITS_PER_PASS; seen++) {
        struct pc_thread *thread = &pc_threads[ *slot = (*slot + 1) % pc_slot_count];
        read += thread->tid && !thread->died_ns && pc_caller_is_idle(thread->slot, now) == idle &&
                read_wait(thread, settings);
    }
}

void pc_workers_start(struct pc_settings settings) {
    workers = (struct workers){0};
    forget_sites();
    pc_callers.wakes_left = WAKES_PER_INTERVAL;
    pc_callers.are_wanted = true;
    if (settings.native)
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
    if (workers.has_new_samples) {
        read_waits(settings, false);
        read_waits(settings, true);
    }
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
    forget_sites();
    PC_EACH_THREAD(thread) {
        pc_definition_hold(PC_RECORD_NODES, thread->caller.place.node);
    }
}
