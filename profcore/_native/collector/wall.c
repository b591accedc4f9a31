#include "collector/wall.h"

#include <stdlib.h>
#include <string.h>

#include "asyncio/tasks.h"
#include "base/clock.h"
#include "capture/arch.h"
#include "capture/labels.h"
#include "cpython/interpreter.h"
#include "os/procfs.h"
#include "os/safe_read.h"
#include "stacks/interleave.h"
#include "stacks/intern.h"

#define NEGLIGIBLE (100 * PC_MICROSECOND)
/* A thread that has not run for this long takes turns with the other idle ones. */
#define IDLE_AFTER (50 * PC_MILLISECOND)
#define IDLE_POLLS_PER_TICK 16
#define WRITE_AFTER (50 * PC_MILLISECOND)
#define WRITE_AFTER_PER_SLOT (2 * PC_MILLISECOND)
/* Time that neither the scheduler nor a wait explains for this long was taken by the machine. */
#define UNEXPLAINED_AFTER (50 * PC_MILLISECOND)
#define USUAL_STACK (16 * 1024)

static uint8_t stack_bytes[PC_STACK_COPY_MAX];
static struct pc_python_frame python_frames[PC_PYTHON_FRAMES_MAX];
static int next_idle_slot;
static int64_t started_ns;

enum run_state { RUNNABLE, BLOCKED, UNREADABLE };

static enum run_state read_run_state(int tid, struct pc_registers *registers, bool *on_gil) {
    uint64_t fields[PC_SYSCALL_FIELDS];
    int count = pc_read_syscall(tid, fields);
    if (count < 3)
        return count < 0 ? UNREADABLE : RUNNABLE;
    *registers = (struct pc_registers){.pc = fields[count - 1], .known = UINT64_C(1) << PC_OWN_SP};
    registers->value[PC_OWN_SP] = fields[count - 2];
    *on_gil = count == PC_SYSCALL_FIELDS && fields[0] == SYS_futex && pc_is_gil_futex(fields[1]);
    return registers->pc ? BLOCKED : RUNNABLE;
}

static int64_t read_run_delay(int tid) {
    char text[128];
    const char *second =
        pc_read_task_file(tid, "schedstat", text, sizeof text) ? strchr(text, ' ') : NULL;
    return second ? strtoll(second, NULL, 10) : 0;
}

/* The top of another thread's stack is unknown, so this reads what is there and cannot fault. */
static void copy_stack(struct pc_raw_stack *raw, size_t size) {
    uint64_t sp = raw->registers->value[PC_OWN_SP];
    size_t got = pc_safe_read_some(sp, stack_bytes, size);
    raw->span = (struct pc_stack_span){sp, got, got == size ? PC_STACK_TRUNCATED : PC_STACK_WHOLE};
    raw->bytes = stack_bytes;
}

/* Gives node 0 when the thread ran meanwhile: what was read may then be of two moments. */
static struct pc_mixed_stack capture(struct pc_thread *thread, const struct pc_registers *registers,
                                     int64_t cpu_ns, struct pc_settings settings) {
    struct pc_raw_stack raw = {.time_ns = pc_now(),
                               .registers = registers,
                               .top_unknown = true,
                               .python = {python_frames, PC_PYTHON_FRAMES_MAX, 0, 0, 0}};
    struct pc_mixed_stack mixed = {0};
    uint64_t state = pc_python_state_of(thread->tid);
    pc_python_walk_other(&raw.python, state, false);
    pc_labels_of_other_thread(state, &raw);
    for (size_t size = USUAL_STACK;; size = PC_STACK_COPY_MAX) {
        if (registers && settings.native)
            copy_stack(&raw, size);
        if (pc_thread_cpu(thread->tid) != cpu_ns)
            return (struct pc_mixed_stack){0};
        mixed = pc_interleave(&raw, settings, true);
        if (!mixed.wants_more_stack || size == PC_STACK_COPY_MAX)
            return mixed;
    }
}

static void write_wait(struct pc_wall_state *wall) {
    if (wall->wait.node && wall->wait.amount > 0)
        pc_spool_sample(&wall->wait);
    wall->wait.amount = 0;
    wall->wait.cpu_ns = wall->wait.time_ns;
}

static void place_in_wait(struct pc_wall_state *wall, int64_t now) {
    if (wall->unplaced_ns > 0) {
        wall->wait.amount += wall->unplaced_ns;
        wall->unplaced_ns = 0;
    }
    wall->unplaced_since_ns = now;
}

/* The unplaced rest is dated when the wait was last seen, as a window that opened since then must
 * not get the time of code that ran before it. */
static void end_wait(struct pc_wall_state *wall, int64_t now) {
    write_wait(wall);
    place_in_wait(wall, now);
    write_wait(wall);
    wall->wait.node = 0;
}

/* Gives the time to a note under the thread's last stack: a runnable thread's cannot be read. */
static void place_under_note(struct pc_thread *thread, enum pc_note note, int64_t amount_ns,
                             int64_t now) {
    if (amount_ns <= 0)
        return;
    thread->wall.unplaced_ns -= amount_ns;
    pc_spool_sample(&(struct pc_spooled_sample){
        .time_ns = now,
        .cpu_ns = now - amount_ns,
        .amount = amount_ns,
        .node = pc_stack_node(thread->last_node, pc_note_frame(note, 0)),
        .task = thread->last_task,
        .thread = thread->serial,
        .kind = PC_SAMPLE_WAITING});
}

static void place_run_delay(struct pc_thread *thread, int64_t now) {
    struct pc_wall_state *wall = &thread->wall;
    int64_t total_ns = read_run_delay(thread->tid);
    int64_t delay_ns = PC_MIN(total_ns - wall->run_delay_ns, wall->unplaced_ns);
    wall->run_delay_ns = total_ns;
    /* A thread that was woken for the GIL is still queueing for it. */
    if (!wall->wait.node || wall->wait.kind != PC_SAMPLE_GIL)
        place_under_note(thread, PC_NOTE_RUNNABLE, delay_ns, now);
}

static void continue_wait(struct pc_thread *thread, int64_t now) {
    struct pc_wall_state *wall = &thread->wall;
    if (wall->wait.kind == PC_SAMPLE_GIL) {
        uint64_t holder = (uint64_t)pc_gil_holder();
        if (holder && holder != (uint64_t)thread->tid)
            wall->wait.detail = holder;
    }
    wall->wait.time_ns = now;
    place_in_wait(wall, now);
    if (wall->wait.kind == PC_SAMPLE_GIL ||
        wall->wait.amount >= PC_MAX(WRITE_AFTER, pc_slot_count * WRITE_AFTER_PER_SLOT))
        write_wait(wall);
}

struct pc_spooled_sample pc_wall_read(struct pc_thread *thread, int64_t cpu_ns, bool ran,
                                      struct pc_settings settings) {
    struct pc_registers registers;
    bool on_gil = false;
    enum run_state state = read_run_state(thread->tid, &registers, &on_gil);
    if (!pc_spool_has_room() || state == RUNNABLE || (state == UNREADABLE && ran))
        return (struct pc_spooled_sample){0};
    uint64_t task = pc_task_sample_other(thread->tid);
    struct pc_mixed_stack mixed =
        capture(thread, state == BLOCKED ? &registers : NULL, cpu_ns, settings);
    return (struct pc_spooled_sample){.node = mixed.node,
                                      .task = pc_task_confirm(task, mixed.in_coroutine),
                                      .thread = thread->serial,
                                      .kind = on_gil ? PC_SAMPLE_GIL : PC_SAMPLE_WAITING};
}

static bool begin_wait(struct pc_thread *thread, bool ran, struct pc_settings settings) {
    struct pc_wall_state *wall = &thread->wall;
    struct pc_spooled_sample wait = pc_wall_read(thread, wall->cpu_ns, ran, settings);
    if (!wait.node)
        return false;
    if (wall->wait.node) { /* the waits changed at an unknown time since the last poll: half each */
        int64_t half_ns = wall->unplaced_ns / 2;
        wall->unplaced_ns -= half_ns;
        end_wait(wall, wall->checked_ns);
        wall->unplaced_ns += half_ns;
    }
    thread->last_node = wait.node;
    thread->last_task = wait.task;
    wall->wait = wait;
    wall->wait.cpu_ns = wall->checked_ns;
    return true;
}

static void begin_following(struct pc_thread *thread, int64_t now, int64_t cpu_ns) {
    if (thread->sideband.born_ns > started_ns)
        thread->wall = (struct pc_wall_state){.checked_ns = thread->sideband.born_ns};
    else
        thread->wall = (struct pc_wall_state){
            .checked_ns = now, .cpu_ns = cpu_ns, .run_delay_ns = read_run_delay(thread->tid)};
    thread->wall.unplaced_since_ns = now;
}

static void poll_thread(struct pc_thread *thread, struct pc_settings settings) {
    struct pc_wall_state *wall = &thread->wall;
    int64_t cpu_ns = pc_thread_cpu(thread->tid), now = pc_now();
    if (cpu_ns < 0)
        return;
    bool first = !wall->checked_ns, ran = first || cpu_ns != wall->cpu_ns;
    if (first)
        begin_following(thread, now, cpu_ns);
    wall->unplaced_ns += now - wall->checked_ns - (cpu_ns - wall->cpu_ns);
    wall->signals = thread->slot->signals;
    wall->checked_ns = now;
    wall->cpu_ns = cpu_ns;
    if (ran)
        wall->active_ns = now;
    if (ran && wall->unplaced_ns > NEGLIGIBLE)
        place_run_delay(thread, now);

    if ((wall->wait.node && !ran) || begin_wait(thread, ran, settings)) {
        continue_wait(thread, now);
    } else if (wall->wait.node) {
        end_wait(wall, now);
    } else if (now - wall->unplaced_since_ns > UNEXPLAINED_AFTER) {
        place_under_note(thread, PC_NOTE_RUNNABLE, wall->unplaced_ns, now);
        wall->unplaced_since_ns = now;
    }
}

static bool is_idle(const struct pc_thread *thread, int64_t now) {
    const struct pc_wall_state *wall = &thread->wall;
    return wall->wait.node && wall->wait.kind != PC_SAMPLE_GIL &&
           wall->signals == thread->slot->signals && now - wall->active_ns > IDLE_AFTER;
}

void pc_wall_tick(struct pc_settings settings) {
    int64_t now = pc_now();
    int slots = pc_slot_count, idle_polls = 0, first = next_idle_slot;
    pc_python_states_refresh();
    for (int i = 0; i < slots; i++) {
        int slot = (first + i) % slots;
        struct pc_thread *thread = &pc_threads[slot];
        if (!thread->tid || thread->died_ns)
            continue;
        if (is_idle(thread, now)) {
            if (idle_polls++ >= IDLE_POLLS_PER_TICK)
                continue;
            next_idle_slot = slot + 1;
        }
        poll_thread(thread, settings);
    }
}

static void write_all_time(struct pc_thread *thread, int64_t now) {
    struct pc_wall_state *wall = &thread->wall;
    if (wall->wait.node)
        place_in_wait(wall, now);
    write_wait(wall);
    place_under_note(thread, PC_NOTE_RUNNABLE, wall->unplaced_ns, now);
}

void pc_wall_flush(struct pc_settings settings) {
    pc_python_states_refresh();
    PC_EACH_THREAD(thread) {
        poll_thread(thread, settings);
        write_all_time(thread, thread->wall.checked_ns);
    }
}

void pc_wall_finish(struct pc_thread *thread, int64_t now) {
    struct pc_wall_state *wall = &thread->wall;
    if (!wall->checked_ns)
        return;
    bool reported = thread->slot->ended_ns;
    if (reported)
        now = PC_MAX(thread->slot->ended_ns, wall->checked_ns);
    if (wall->wait.node || reported)
        wall->unplaced_ns +=
            now - wall->checked_ns - PC_MAX(0, thread->counted_cpu_ns - wall->cpu_ns);
    write_wait(wall);
    write_all_time(thread, now);
    *wall = (struct pc_wall_state){0};
}

void pc_wall_start(void) {
    started_ns = pc_now();
    pc_tasks_set_wall(true);
}

void pc_wall_stop(struct pc_settings settings) {
    pc_tasks_sweep(true);
    pc_tasks_set_wall(false);
    pc_wall_flush(settings);
    PC_EACH_THREAD(thread) {
        pc_wall_finish(thread, thread->wall.checked_ns);
    }
}
