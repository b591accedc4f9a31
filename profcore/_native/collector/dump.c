#include "collector/dump.h"

#include "asyncio/tasks.h"
#include "base/clock.h"
#include "base/fork_reset.h"
#include "collector/drain.h"
#include "collector/looks.h"
#include "collector/stays.h"
#include "collector/wall.h"
#include "cpython/interpreter.h"
#include "stacks/intern.h"

/* A running thread that has had no sample by then is shown with its Python frames alone. */
#define PATIENCE (80 * PC_MILLISECOND)

static struct dump {
    int64_t asked_ns, begun_ns;
} dump;

/* The node is 0 if it is worth trying again. */
static struct pc_spooled_sample find(struct pc_thread *thread, struct pc_settings settings,
                                     bool is_last_try, bool *holds_gil) {
    int64_t cpu_ns = pc_thread_cpu(thread->tid);
    bool runs = pc_thread_is_running(thread, cpu_ns);
    struct pc_spooled_sample place = pc_wall_read(thread, cpu_ns, runs, settings);
    *holds_gil = pc_gil_holder() == thread->tid && place.kind != PC_SAMPLE_GIL;
    if (place.node && pc_thread_cpu(thread->tid) == cpu_ns) {
        place.kind = place.kind == PC_SAMPLE_GIL ? PC_SAMPLE_DUMP_GIL : PC_SAMPLE_DUMP_WAITING;
        return place;
    }
    place = (struct pc_spooled_sample){.thread = thread->serial, .kind = PC_SAMPLE_DUMP_RUNNING};
    if (thread->drain.sampled_ns >= dump.begun_ns) {
        place.node = thread->last_node;
        place.task = thread->last_task;
    } else if (is_last_try && pc_looks_read(thread, &place) && settings.native) {
        place.node = pc_stack_node(place.node, pc_note_frame(PC_NOTE_NO_NATIVE, 0));
    }
    return place;
}

static void begin(int64_t asked_ns, struct pc_settings settings) {
    dump = (struct dump){asked_ns, pc_now()};
    pc_threads_scan();
    pc_stays_check();
    PC_STORE(pc_own_page()->gil_holder, 0);
    pc_tasks_dump();
    pc_drain(settings);
}

bool pc_dump(int64_t asked_ns, struct pc_settings settings) {
    if (asked_ns != dump.asked_ns)
        begin(asked_ns, settings);
    bool is_last_try = pc_now() - dump.begun_ns > PATIENCE, is_whole = true;
    pc_python_states_refresh();
    PC_EACH_THREAD(thread) {
        if (thread->dumped_ns == asked_ns)
            continue;
        bool holds_gil;
        struct pc_spooled_sample place = find(thread, settings, is_last_try, &holds_gil);
        if (!place.node) {
            is_whole = false;
            continue;
        }
        if (holds_gil) /* Each thread is read at a moment of its own, and the last holder counts. */
            PC_STORE(pc_own_page()->gil_holder, thread->tid);
        place.time_ns = pc_now();
        struct pc_stay stay = pc_stay_of(thread->tid, place.time_ns);
        place.cpu_ns = stay.here_since_ns;
        place.detail = (uint64_t)stay.idle_since_ns;
        pc_spool_sample(&place);
        thread->dumped_ns = asked_ns;
    }
    if (!is_whole && !is_last_try)
        return false;
    pc_tasks_write_sampled_names();
    return true;
}

PC_RESET_AFTER_FORK(dump) {
    dump = (struct dump){0};
}
