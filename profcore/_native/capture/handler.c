#include "capture/handler.h"

#include <errno.h>
#include <pthread.h>

#include "base/clock.h"
#include "capture/arch.h"
#include "capture/call_number.h"
#include "capture/callers.h"
#include "capture/resume.h"
#include "capture/slots.h"
#include "capture/task_tag.h"
#include "capture/wake.h"
#include "os/signal_masks.h"

/* The handler may take one part in BUDGET_DIVISOR of its thread's time. It can save up to
 * CREDIT_MAX of that for a burst. */
#define BUDGET_DIVISOR 4
#define CREDIT_MAX (2 * PC_MILLISECOND)
/* A sample that took longer than this was perhaps preempted, so the CPU clock gives its cost. */
#define USUAL_COST (20 * PC_MICROSECOND)

struct sigaction pc_previous_actions[PC_SIGNAL_COUNT];
pthread_key_t pc_task_key;
_Atomic bool pc_has_task_key;
static _Atomic int64_t period_ns;
static _Atomic bool follows_growth;

void pc_handler_configure(struct pc_settings settings) {
    pc_captures_native = settings.native;
    follows_growth = settings.memory_interval;
    period_ns = settings.period_ns;
}

static void count(uint16_t *counter) {
    *counter += *counter < UINT16_MAX;
}

static bool within_budget(struct pc_handler_state *state, int64_t cpu_ns) {
    int64_t earned_ns = (cpu_ns - state->credited_cpu_ns) / BUDGET_DIVISOR;
    state->credited_cpu_ns = cpu_ns;
    state->credit_ns = PC_MIN(state->credit_ns + earned_ns, CREDIT_MAX);
    return state->credit_ns > 0;
}

/* `owed` is the time, or for faults the bytes, that the sample stands for. If it is skipped or
 * lost, that stays owed, and goes to the thread's next sample. */
static void take_sample(struct pc_slot *slot, enum pc_item_kind item, enum pc_sample_kind kind,
                        int64_t *owed, const ucontext_t *context) {
    struct pc_handler_state *state = &slot->handler;
    struct pc_skipped *skipped = &state->skipped[item];
    int64_t now = pc_now(), cpu_ns = pc_thread_cpu(0);
    if (!within_budget(state, cpu_ns)) {
        count(&skipped->throttled);
        return;
    }
    bool in_window = pc_control_take_sample(now);
    bool is_worker = in_window && item == PC_ITEM_TIME && pc_callers_capture(slot, now, cpu_ns);
    struct pc_stack_delta delta = {.baseline = -1};
    struct pc_registers registers = {0};
    pc_registers_at_signal(context, &registers);
    struct pc_capture *capture =
        in_window ? pc_capture_stacks(slot, &registers, now, &state->python_depth, &delta)
                  : pc_ring_reserve(&pc_captures, sizeof *capture);
    if (capture) {
        capture->kind = item;
        capture->slot = (uint32_t)(slot - pc_slots);
        capture->has_stack = in_window;
        capture->is_of_worker = is_worker;
        capture->growth = follows_growth ? pc_own_growth(state, cpu_ns) : (struct pc_growth){0};
        capture->sample = (struct pc_spooled_sample){
            .time_ns = now,
            .cpu_ns = cpu_ns,
            .amount = *owed,
            .task = in_window ? pc_task_tag_sample(pc_own_task_tag()) : 0,
            .thread = slot->serial,
            .kind = kind,
            .lost = skipped->lost,
            .throttled = skipped->throttled};
        pc_ring_publish(capture);
        *owed = skipped->lost = skipped->throttled = 0;
    } else {
        count(&skipped->lost);
    }
    pc_delta_release(&delta);
    if (pc_ring_is_filling(&pc_captures))
        pc_wake_collector();
    int64_t cost_ns = pc_now() - now;
    state->credit_ns -= cost_ns > USUAL_COST ? pc_thread_cpu(0) - cpu_ns : cost_ns;
}

static void advance(struct pc_slot *slot, enum pc_sample_kind kind, int64_t step_ns,
                    const ucontext_t *context) {
    struct pc_handler_state *state = &slot->handler;
    struct pc_pace *pace = pc_is_kernel_tick(kind) ? &state->kernel : &state->user;
    int64_t period = period_ns;
    if (step_ns > 0 && period && pc_pace_advance(pace, &state->random, step_ns, period))
        take_sample(slot, PC_ITEM_TIME, kind, &pace->owed_ns, context);
}

/* The kernel's two clocks of whole ticks tell where the tick found the thread. */
static void on_tick(struct pc_slot *slot, const ucontext_t *context) {
    struct pc_handler_state *state = &slot->handler;
    int64_t user_ns = pc_read_clock(pc_thread_clock(0, PC_TICKS_USER));
    int64_t all_ns = pc_read_clock(pc_thread_clock(0, PC_TICKS_ALL));
    int64_t in_user_ns = user_ns - state->user_ticks_ns, passed_ns = all_ns - state->all_ticks_ns;
    state->user_ticks_ns = user_ns;
    state->all_ticks_ns = all_ns;
    bool in_kernel = 2 * in_user_ns <= passed_ns;
    if (slot->ticks == PC_USER_TICKS)
        advance(slot, PC_SAMPLE_USER, in_user_ns, context);
    else if (!slot->event_ns)
        advance(slot, in_kernel ? PC_SAMPLE_TIMER_KERNEL : PC_SAMPLE_TIMER, passed_ns, context);
    else if (in_kernel)
        advance(slot, PC_SAMPLE_KERNEL, passed_ns - in_user_ns, context);
}

static void on_our_signal(struct pc_slot *slot, const siginfo_t *info, enum pc_signal_source source,
                          const ucontext_t *context) {
    int number = info->si_signo;
    slot->signals++;
    if (source == PC_FROM_TIMER) {
        on_tick(slot, context);
    } else if (slot->faults_size && info->si_fd == slot->faults_fd) {
        slot->handler.touched += slot->faults_size;
        take_sample(slot, PC_ITEM_FAULTS, PC_SAMPLE_USER, &slot->handler.touched, context);
    } else {
        advance(slot, PC_SAMPLE_USER, slot->event_ns, context);
    }
    if (!slot->is_main)
        pc_leave_signals_to_main_thread(context, number, &slot->handler.unwanted);
}

/* A late signal may name a slot that has passed to another thread. gettid would tell, but costs a
 * quarter of the handler's time, so it is asked once and pthread_self stands for it afterwards. */
static bool is_own_slot(struct pc_slot *slot) {
    uintptr_t self = (uintptr_t)pthread_self();
    if (slot->owner != self && slot->tid == pc_tid())
        slot->owner = self;
    return slot->owner == self;
}

/* Hands a signal that is not ours to the handler that was there before. */
static void pass_on(const struct sigaction *action, int number, siginfo_t *info, void *context) {
    /* The program's handler may take long or never return, and pthread_cancel needs this signal. */
    uint64_t libc_signal = PC_LIBC_SIGNAL_BIT;
    syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &libc_signal, NULL, sizeof libc_signal);
    if (action->sa_flags & SA_SIGINFO)
        action->sa_sigaction(number, info, context);
    else
        action->sa_handler(number);
}

void pc_handle_signal(int number, siginfo_t *info, void *context) {
    struct pc_slot *slot;
    enum pc_signal_source source = pc_signal_source(info, &slot);
    const struct sigaction *previous = &pc_previous_actions[pc_signal_index(number)];
    if (source == PC_FROM_PROGRAM && pc_is_function(previous)) {
        pass_on(previous, number, info, context);
        return;
    }
    int saved_errno = errno;
    if (!pc_calls_observe(context))
        pc_resume(context, number, source, pc_is_function(previous));
    if (source != PC_FROM_PROGRAM && period_ns && is_own_slot(slot))
        on_our_signal(slot, info, source, context);
    errno = saved_errno;
}
