#include "capture/callers.h"

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/table.h"
#include "capture/labels.h"
#include "capture/own_state.h"
#include "capture/stacks.h"
#include "capture/wake.h"
#include "os/safe_read.h"

/* A Python thread has no state in its first moments. */
#define STARTING (200 * PC_MICROSECOND)
/* With more threads than this, the idle ones are read only once in this time for each. */
#define FEW_THREADS 8
#define PAUSE_PER_THREAD (50 * PC_MICROSECOND)
#define SPARE_FRAMES 32
#define ROOMS 8

struct pc_callers pc_callers;

/* Untouched pages cost nothing. */
static struct pc_walk_room rooms[ROOMS];
static _Atomic bool room_is_taken[ROOMS];

static void walk(struct pc_python_walk *python, const struct pc_slot *slot, uint64_t state) {
    python->end = PC_PYTHON_TORN;
    for (int i = 0; i < ROOMS; i++) {
        if (!atomic_exchange(&room_is_taken[i], true)) {
            pc_python_walk_caller(python, state, slot->is_main ? 0 : slot->tid, &rooms[i]);
            room_is_taken[i] = false;
            return;
        }
    }
}

/* The instruction that the thread is at, as a number that is 0 only if there is none. */
static uint64_t site_of(const struct pc_python_walk *python) {
    for (size_t i = 0; i < python->count; i++)
        if (python->frames[i].code)
            return pc_hash(python->frames[i].instruction, 0) + 1;
    return 0;
}

/* Returns NULL if there was no room for it. */
static struct pc_capture *copy_frames(struct pc_slot *slot, uint64_t state, int64_t now) {
    struct pc_found_labels labels = pc_labels_of_caller(state);
    for (int attempt = 0; attempt < 2; attempt++) {
        size_t room = slot->caller.depth + SPARE_FRAMES;
        size_t size = room * sizeof(struct pc_python_frame) + labels.size;
        struct pc_capture *capture = pc_ring_reserve(&pc_captures, sizeof *capture + size);
        if (!capture)
            return NULL;
        struct pc_python_frame *frames = (struct pc_python_frame *)(capture + 1);
        struct pc_raw_stack *raw = &capture->raw;
        *raw = (struct pc_raw_stack){.time_ns = now, .python = {frames, room, 0, 0, 0}};
        walk(&raw->python, slot, state);
        slot->caller.depth = (uint32_t)raw->python.count;
        if (raw->python.count > room) {
            pc_ring_abandon(capture);
            continue;
        }
        raw->labels = (uint8_t *)(frames + room);
        if (pc_labels_copy(&labels, (uint8_t *)(frames + room)) &&
            pc_labels_of_caller(state).text == labels.text)
            raw->labels_size = labels.size;
        return capture;
    }
    return NULL;
}

/* Returns whether it waits at a site of which the collector has read no wait. */
static bool capture_if_moved(struct pc_slot *slot, uint64_t state, int64_t now) {
    int64_t cpu_ns = pc_thread_cpu(slot->tid);
    int64_t before_ns = atomic_exchange(&slot->caller.cpu_ns, cpu_ns);
    if (before_ns == cpu_ns)
        return false;
    if (before_ns)
        slot->caller.moved_ns = now;
    struct pc_capture *capture = copy_frames(slot, state, now);
    uint64_t site = capture ? site_of(&capture->raw.python) : 0;
    if (!capture || capture->raw.python.end == PC_PYTHON_TORN)
        slot->caller.cpu_ns = 0; /* to try again */
    if (!capture)
        return false;
    bool is_still = site && pc_thread_cpu(slot->tid) == cpu_ns;
    uint64_t task = 0, tag = slot->caller.task_tag;
    if (tag)
        pc_read_in_handler(tag, &task, sizeof task);
    capture->kind = PC_ITEM_CALLER;
    capture->slot = (uint32_t)(slot - pc_slots);
    capture->has_stack = false;
    capture->sample = (struct pc_spooled_sample){.time_ns = now,
                                                 .cpu_ns = is_still ? cpu_ns : 0,
                                                 .detail = site,
                                                 .task = task,
                                                 .thread = slot->serial};
    pc_ring_publish(capture);
    return is_still && pc_callers.known_sites[site % PC_KNOWN_SITES] != site;
}

bool pc_callers_capture(struct pc_slot *own, int64_t now, int64_t cpu_ns) {
    if (!pc_callers.are_wanted || own->is_main)
        return false;
    /* It stays one while it calls back into Python. */
    if (!own->is_worker && !(own->is_worker = cpu_ns > STARTING && !pc_own_state()))
        return false;
    if (!own->may_call || !pc_captures_native)
        return true;
    int64_t due_ns = pc_callers.idle_due_ns;
    bool needs_collector = pc_callers.are_outdated, reads_all = now >= due_ns;
    int threads = 0;
    for (struct pc_slot *slot = pc_slots; slot < pc_slots + pc_slot_count; slot++) {
        uint64_t state = slot->caller.state;
        if (state && slot != own && (reads_all || !pc_caller_is_idle(slot, due_ns))) {
            needs_collector |= capture_if_moved(slot, state, now);
            threads++;
        }
    }
    if (reads_all && threads > FEW_THREADS)
        pc_callers.idle_due_ns = now + threads * PAUSE_PER_THREAD;
    if (needs_collector && pc_callers.wakes_left > 0 && !pc_wake.woken) {
        pc_callers.wakes_left--;
        pc_wake_collector();
    }
    return true;
}

PC_RESET_AFTER_FORK(callers) {
    pc_callers.are_wanted = false;
    for (int i = 0; i < ROOMS; i++)
        room_is_taken[i] = false;
}
