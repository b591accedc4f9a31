#include "collector/looks.h"

#include "asyncio/tasks.h"
#include "base/clock.h"
#include "capture/labels.h"
#include "collector/timers.h"
#include "cpython/interpreter.h"
#include "stacks/interleave.h"
#include "stacks/intern.h"

#define WALKS_MAX 10
/* A frame that has returned lingers, and in a tight loop two walks can both be misled by it. */
#define AGREEING_WALKS 3
#define MOMENT (100 * PC_MICROSECOND)
#define REVIEWED_CPU PC_SECOND
#define LOOKED_FOR (2 * PC_SECOND)
#define DEVIATIONS 3
#define SLACK_DIVISOR 32 /* interrupts, and time that the machine stole */
#define PROBES_AT_ONCE 4
#define PERIODS_BETWEEN_PROBES 4
#define TALLIED_MAX 500
/* A function is missed once it has this many probes, and this many times fewer ticks than due. */
#define ENOUGH_PROBES 8
#define TOO_FEW_TICKS 16

struct round {
    int64_t due_ns;
    int64_t own_ns; /* the collector's CPU time since the last round began */
};

static struct pc_python_frame frames[2][PC_PYTHON_FRAMES_MAX];

/* The CPU clock, less the samples of user code, tells how much kernel time there was. The ticks
 * should agree, but for chance. They do not if there are none, if the program runs in step with
 * them, or if it loses its processor before they come. */
void pc_looks_review(struct pc_thread *thread, int64_t cpu_ns, int64_t now) {
    struct pc_balance *balance = &thread->balance;
    enum pc_ticks ticks = thread->slot->ticks;
    bool sees_user_code_apart = thread->slot->event_ns || ticks == PC_USER_TICKS;
    int64_t used_ns = cpu_ns - balance->since_cpu_ns;
    int64_t kernel_ns = PC_MAX(0, used_ns - balance->user_ns);
    double step_ns = (double)(pc_timers_step(thread, false) +
                              (ticks == PC_ALL_TICKS ? pc_timers_step(thread, true) : 0));
    int64_t most_ns = PC_MAX(kernel_ns, balance->kernel_ns);
    double gap_ns =
        (double)(most_ns - PC_MIN(kernel_ns, balance->kernel_ns) - used_ns / SLACK_DIVISOR);
    bool disagree =
        gap_ns > 0 && gap_ns * gap_ns > DEVIATIONS * DEVIATIONS * (double)most_ns * step_ns;
    if (disagree && thread->timers.armed && sees_user_code_apart)
        thread->looks.until_ns = now + LOOKED_FOR;
    if (disagree || used_ns > REVIEWED_CPU)
        *balance = (struct pc_balance){.since_cpu_ns = cpu_ns};
}

/* Frames change while they are read, so only the outer ones that another walk finds again are
 * kept. Returns whether either walk went on from there. */
static bool keep_confirmed(struct pc_python_walk *walk, const struct pc_python_walk *again) {
    size_t kept = 0;
    for (bool same = true; same && kept < PC_MIN(walk->count, again->count); kept++) {
        const struct pc_python_frame *first = &walk->frames[walk->count - 1 - kept];
        const struct pc_python_frame *second = &again->frames[again->count - 1 - kept];
        if (first->code != second->code || first->address != second->address)
            break;
        same = first->instruction == second->instruction;
    }
    bool is_cut = kept < PC_MAX(walk->count, again->count);
    walk->frames += walk->count - kept;
    walk->count = kept;
    return is_cut;
}

static size_t place_in_tally(const struct pc_python_walk *walk) {
    size_t depth = 0;
    while (depth < walk->count && !walk->frames[depth].code)
        depth++;
    return pc_hash(depth < walk->count ? walk->frames[depth].code : 0, 0) % PC_TALLY_SIZE;
}

static void forget_tallies(struct pc_thread *thread) {
    thread->looks.by_ticks = thread->looks.by_probes = (struct pc_tally){0};
}

void pc_looks_count_tick(struct pc_thread *thread, const struct pc_python_walk *walk) {
    if (thread->looks.by_ticks.total == TALLIED_MAX)
        forget_tallies(thread);
    thread->looks.by_ticks.counts[place_in_tally(walk)]++;
    thread->looks.by_ticks.total++;
}

static struct pc_python_walk walk_running(uint64_t state, int buffer) {
    struct pc_python_walk walk = {frames[buffer], PC_PYTHON_FRAMES_MAX, 0, 0, 0};
    pc_python_walk_other(&walk, state, true);
    return walk;
}

static void probe(struct pc_thread *thread, int64_t now) {
    struct pc_tally *ticks = &thread->looks.by_ticks, *probes = &thread->looks.by_probes;
    uint64_t state = pc_python_state_of(thread->tid);
    struct pc_python_walk walk = walk_running(state, 0);
    size_t place = place_in_tally(&walk);
    probes->total++;
    bool lacks_ticks = TOO_FEW_TICKS * ticks->counts[place] * probes->total <=
                       (probes->counts[place] + 1) * ticks->total;
    bool is_sure = walk.count;
    if (is_sure && lacks_ticks) { /* Only then is a second walk worth its cost. */
        struct pc_python_walk again = walk_running(state, 1);
        is_sure = !keep_confirmed(&walk, &again);
    }
    probes->counts[place] += is_sure;
    bool is_missed = lacks_ticks && probes->counts[place] >= ENOUGH_PROBES;
    if (is_missed)
        thread->looks.until_ns = now + LOOKED_FOR;
    if (is_missed || probes->total == TALLIED_MAX)
        forget_tallies(thread);
}

void pc_looks_probe(struct pc_settings settings, int64_t now) {
    static int64_t probed_ns;
    static int slot;
    if (now - probed_ns < PERIODS_BETWEEN_PROBES * settings.period_ns || !pc_control_has_window())
        return;
    probed_ns = now;
    for (int tried = 0, probed = 0; tried < pc_slot_count && probed < PROBES_AT_ONCE; tried++) {
        struct pc_thread *thread = &pc_threads[slot = (slot + 1) % pc_slot_count];
        if (!thread->tid || !thread->timers.armed || thread->slot->event_ns ||
            !thread->slot->ticks || now - thread->ran_ns > LOOKED_FOR)
            continue;
        int64_t cpu_ns = pc_thread_cpu(thread->tid);
        if (pc_thread_cpu(thread->tid) <= cpu_ns)
            continue;
        if (!probed++)
            pc_python_states_refresh();
        probe(thread, now);
    }
}

static bool is_wanted(const struct pc_thread *thread, int64_t now) {
    return thread->timers.is_signal_free || now < thread->looks.until_ns;
}

bool pc_looks_are_wanted(int64_t now) {
    PC_EACH_THREAD(thread) {
        if (is_wanted(thread, now))
            return true;
    }
    return false;
}

static uint32_t under_note(uint32_t node, enum pc_note note) {
    return pc_stack_node(node, pc_note_frame(note, 0));
}

bool pc_looks_read(const struct pc_thread *thread, struct pc_spooled_sample *sample) {
    uint64_t state = pc_python_state_of(thread->tid), task = pc_task_sample_other(thread->tid);
    struct pc_raw_stack raw = {0};
    bool is_cut = false;
    for (int attempt = 0, whole = 0; attempt < WALKS_MAX; attempt++) {
        struct pc_python_walk walk = walk_running(state, whole > 0);
        if (walk.end == PC_PYTHON_TORN)
            continue;
        if (!whole++) {
            raw = (struct pc_raw_stack){.time_ns = pc_now(), .python = walk};
            pc_labels_of_other_thread(state, &raw); /* The later walks confirm its moment. */
            is_cut = false;
            continue;
        }
        is_cut |= keep_confirmed(&raw.python, &walk);
        if (whole < AGREEING_WALKS)
            continue;
        whole = 0;
        if (is_cut && !raw.python.count)
            continue;
        struct pc_mixed_stack mixed = pc_interleave(&raw, (struct pc_settings){0}, false);
        if (!(sample->node = mixed.node))
            continue;
        sample->task = pc_task_confirm(task, mixed.in_coroutine);
        if (is_cut)
            sample->node = under_note(mixed.node, PC_NOTE_SHORT_CALLS);
        return !is_cut && raw.python.count;
    }
    sample->node = under_note(0, PC_NOTE_SHORT_CALLS);
    return false;
}

/* A thread that waits for a processor has stopped where the scheduler chose. That is a random place
 * only if this very look has taken its processor. A late one did so at a tick, which adds nothing
 * to what ticks show, but is better than no look. Without signals, any place is welcome. */
static bool is_fair(const struct pc_thread *thread, int64_t cpu_ns, int64_t now,
                    struct round round) {
    int64_t off_ns = now - thread->looks.time_ns - (cpu_ns - thread->looks.cpu_ns);
    bool is_timely = now - round.due_ns < MOMENT || !thread->slot->ticks;
    if (thread->timers.is_signal_free || (off_ns < MOMENT + round.own_ns && is_timely))
        return pc_thread_is_running(thread, cpu_ns);
    return pc_thread_cpu(thread->tid) > cpu_ns;
}

static void look_at(struct pc_thread *thread, struct pc_settings settings, struct round round) {
    int64_t cpu_ns = pc_thread_cpu(thread->tid), now = pc_now();
    bool counts = cpu_ns > thread->looks.cpu_ns && is_fair(thread, cpu_ns, now, round);
    thread->looks.cpu_ns = cpu_ns;
    thread->looks.time_ns = now;
    if (!counts)
        return;
    struct pc_spooled_sample sample = {.time_ns = now,
                                       .cpu_ns = cpu_ns,
                                       .amount = PC_MAX(settings.period_ns, PC_MILLISECOND),
                                       .thread = thread->serial,
                                       .kind = PC_SAMPLE_LOOK};
    bool has_line =
        pc_control_take_sample(now) && pc_spool_has_room() && pc_looks_read(thread, &sample);
    if (thread->timers.is_signal_free && sample.node) {
        thread->last_node = sample.node;
        thread->last_task = sample.task;
    } else if (!thread->timers.is_signal_free) {
        sample.kind = PC_SAMPLE_EXTRA_LOOK;
        if ((sample.detail = has_line))
            sample.node = under_note(sample.node, PC_NOTE_NO_NATIVE);
    }
    pc_thread_write_sample(thread, &sample);
}

void pc_looks_take(struct pc_settings settings, int64_t due_ns) {
    static int64_t last_own_ns;
    int64_t now = pc_now();
    pc_python_states_refresh();
    int64_t own_ns = pc_thread_cpu(0);
    struct round round = {due_ns, own_ns - last_own_ns};
    last_own_ns = own_ns;
    PC_EACH_THREAD(thread) {
        if (is_wanted(thread, now))
            look_at(thread, settings, round);
    }
}
