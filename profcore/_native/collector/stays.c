#include "collector/stays.h"

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/table.h"
#include "capture/python_frames.h"
#include "collector/threads.h"
#include "cpython/code_cache.h"
#include "cpython/interpreter.h"
#include "os/safe_read.h"
#include "os/seccomp.h"

#define INTERVAL PC_SECOND
#define DUTY_DIVISOR 2000 /* the checks take at most about one part in this of a core */
#define SLOWEST_INTERVAL (5 * PC_SECOND)
#define COMPARED_FRAMES 64

struct entry {
    struct pc_stay stay;
    int64_t cpu_ns;
    uint64_t place; /* a hash of its Python frames, or 0 without any */
};

struct check {
    struct pc_table positions; /* thread id -> position in `entries`, counted from 1 */
    struct pc_buffer entries;
};

static struct stays {
    struct check last, next;
    int64_t checked_ns, due_ns;
    int collector_tid;
    bool may_read, has_walked;
} stays;

static const struct entry *last_entry_of(int tid) {
    uint32_t position = pc_table_get(&stays.last.positions, (uint64_t)tid, 0);
    return position ? (const struct entry *)stays.last.entries.bytes + position - 1 : NULL;
}

static uint64_t place_of(int tid) {
    if (!stays.may_read) { /* The program may have added a filter since its last window. */
        pc_seccomp_probe();
        pc_safe_read_open();
    }
    if (!stays.has_walked)
        pc_python_states_refresh();
    stays.may_read = stays.has_walked = true;
    struct pc_python_frame frames[COMPARED_FRAMES];
    struct pc_python_walk walk = {.frames = frames, .capacity = COMPARED_FRAMES};
    pc_python_walk_other(&walk, pc_python_state_of(tid), false);
    uint64_t hash = walk.count;
    for (size_t i = 0; i < PC_MIN(walk.count, COMPARED_FRAMES); i++)
        hash = (hash + frames[i].instruction) * PC_HASH_FACTOR;
    return hash;
}

static void check_thread(int tid) {
    int64_t cpu_ns = tid == stays.collector_tid ? -1 : pc_thread_cpu(tid), now = stays.checked_ns;
    if (cpu_ns < 0)
        return;
    const struct entry *before = last_entry_of(tid);
    struct entry entry;
    if (before && before->cpu_ns == cpu_ns) {
        entry = *before;
    } else {
        entry = (struct entry){{now, now}, cpu_ns, place_of(tid)};
        if (before && entry.place && entry.place == before->place && cpu_ns > before->cpu_ns)
            entry.stay.here_since_ns = before->stay.here_since_ns;
    }
    struct check *next = &stays.next;
    if (pc_buffer_add(&next->entries, &entry, sizeof entry))
        pc_table_put(&next->positions, (uint64_t)tid, 0,
                     (uint32_t)(next->entries.size / sizeof entry));
}

static void clear(struct check *check) {
    pc_table_clear(&check->positions);
    pc_buffer_clear(&check->entries);
}

static void check_all(bool is_recording) {
    int64_t cpu_before_ns = pc_thread_cpu(0);
    stays.checked_ns = pc_now();
    stays.collector_tid = pc_tid();
    stays.may_read = is_recording;
    stays.has_walked = false;
    pc_threads_list(check_thread);
    clear(&stays.last);
    stays.last = stays.next;
    stays.next = (struct check){0};
    if (stays.has_walked && !is_recording)
        pc_codes_clear(); /* A walk marks code objects, and no drain would free their copies. */
    int64_t interval_ns = DUTY_DIVISOR * (pc_thread_cpu(0) - cpu_before_ns);
    stays.due_ns = stays.checked_ns + PC_MAX(INTERVAL, PC_MIN(interval_ns, SLOWEST_INTERVAL));
}

int64_t pc_stays_follow(int64_t now, bool is_recording) {
    if (!stays.due_ns) /* A short life is spared the cost. */
        stays.due_ns = now + INTERVAL / 2;
    if (now >= stays.due_ns)
        check_all(is_recording);
    return stays.due_ns - now;
}

void pc_stays_check(void) {
    check_all(true);
}

struct pc_stay pc_stay_of(int tid, int64_t now) {
    const struct entry *entry = last_entry_of(tid);
    return entry ? entry->stay : (struct pc_stay){now, now};
}

void pc_stays_clear(void) {
    clear(&stays.last);
    stays = (struct stays){0};
}

PC_RESET_AFTER_FORK(stays) {
    stays = (struct stays){0};
}
