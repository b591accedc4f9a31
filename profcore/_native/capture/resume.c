#include "cpython/layout.h"

#include "capture/resume.h"

#include "base/clock.h"
#include "capture/arch.h"
#include "capture/call_number.h"
#include "capture/handler.h"
#include "os/signal_masks.h"

#define SLEEPERS 256
/* The collector asks about a mask that it has read a moment before. */
#define REMEMBERED_FOR (100 * PC_MILLISECOND)

static struct sleeper {
    _Atomic int tid;
    _Atomic int64_t until_ns;
} sleepers[SLEEPERS];
static _Atomic uintptr_t python_handler;

void pc_resume_note_python_handler(int signal) {
    struct sigaction action;
    if (sigaction(signal, NULL, &action) == 0 && action.sa_sigaction != pc_handle_signal)
        python_handler = (uintptr_t)action.sa_handler;
}

bool pc_is_resuming(int tid) {
    const struct sleeper *sleeper = &sleepers[tid % SLEEPERS];
    return sleeper->tid == tid && sleeper->until_ns > pc_now() - REMEMBERED_FOR;
}

/* The kernel remembers the call with its deadline until any handler returns, and from then on
 * answers EINTR. That is just right for a handler of the program's, before or during this sleep.
 * So ours must not return before the call has. */
static long sleep_on(const ucontext_t *context, uint64_t also_blocked) {
    int tid = pc_tid();
    struct sleeper *sleeper = &sleepers[tid % SLEEPERS];
    sleeper->until_ns = INT64_MAX;
    sleeper->tid = tid;
    uint64_t mask = pc_blocked_at_signal(context) | also_blocked, in_handler;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &in_handler, sizeof mask);
    long result = syscall(SYS_restart_syscall);
    result = result == -1 ? -errno : result;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &in_handler, NULL, sizeof mask);
    sleeper->until_ns = pc_now();
    return result;
}

#ifdef __x86_64__

#define FAULTS                                                                                     \
    (PC_SIGNAL_BIT(SIGSEGV) | PC_SIGNAL_BIT(SIGBUS) | PC_SIGNAL_BIT(SIGFPE) |                      \
     PC_SIGNAL_BIT(SIGILL) | PC_SIGNAL_BIT(SIGABRT) | PC_SIGNAL_BIT(SIGTRAP) |                     \
     PC_SIGNAL_BIT(SIGSYS))
#define LIBC_SIGNALS (PC_LIBC_SIGNAL_BIT | PC_LIBC_SIGNAL_BIT << 1)

/* Ours may have come in just as one of the program's handlers returned. CPython's leaves a flag.
 * Any other leaves nothing, but then the thread has to expect EINTR anyway. */
static bool may_have_had_a_handler(uint64_t blocked) {
    if (pc_python_has_signal())
        return true;
    for (int signal = 1; signal <= PC_LAST_SIGNAL; signal++) {
        struct {
            uintptr_t handler, flags, restorer, mask;
        } action;
        if (!((blocked | FAULTS | LIBC_SIGNALS) & PC_SIGNAL_BIT(signal)) &&
            syscall(SYS_rt_sigaction, signal, NULL, &action, sizeof action.mask) == 0 &&
            action.handler > (uintptr_t)SIG_IGN && action.handler != python_handler &&
            action.handler != (uintptr_t)pc_handle_signal)
            return true;
    }
    return false;
}

/* For calls that the kernel restarts with the same arguments; it has updated any timeout. */
static void repeat(ucontext_t *context, long number, uint64_t own, bool swaps_mask) {
    uint64_t blocked = pc_blocked_at_signal(context), pending = 0;
    if (may_have_had_a_handler(swaps_mask ? 0 : blocked))
        return;
    /* Its handler would run before the call begins again, and so not end it. */
    syscall(SYS_rt_sigpending, &pending, sizeof pending);
    if (pending & ~blocked & ~own)
        return;
    context->uc_mcontext.gregs[REG_RAX] = number;
    context->uc_mcontext.gregs[REG_RIP] -= PC_CALL_SIZE;
}

static void undo_interruption(ucontext_t *context, uint64_t own, enum pc_signal_source source) {
    greg_t *registers = context->uc_mcontext.gregs;
    /* The thread had blocked the signal, and the call's own mask has let it in. */
    bool was_waiting = pc_blocked_at_signal(context) & own;
    long number = source == PC_FROM_EVENT && !was_waiting ? -1 : pc_interrupted_call(context);
    switch (number) {
    case SYS_clock_nanosleep:
        if (registers[REG_RSI] & TIMER_ABSTIME)
            return repeat(context, number, own, false);
        /* fall through */
    case SYS_nanosleep:
    case SYS_poll:
    case SYS_futex:
        registers[REG_RAX] = sleep_on(context, own);
        return;
    case SYS_select:
    case SYS_pause:
    case SYS_msgsnd:
    case SYS_msgrcv:
        return repeat(context, number, own, false);
    case SYS_pselect6:
        return repeat(context, number, own, registers[REG_R9]);
    case SYS_ppoll:
        return repeat(context, number, own, registers[REG_R10]);
    case SYS_rt_sigsuspend:
    case PC_SYS_IO_URING_ENTER: /* It runs the timer's work before it sleeps. */
        return repeat(context, number, own, true);
    case SYS_epoll_pwait: /* Once they sleep, any waking makes these fail without us too. */
    case PC_SYS_EPOLL_PWAIT2:
        if (was_waiting)
            repeat(context, number, own, true);
    }
}

#endif

void pc_resume(ucontext_t *context, int signal, enum pc_signal_source source, bool is_shared) {
    /* The kernel has sent the thread back to its call, and the signal came before it got there. */
    if (pc_call_number_at_signal(context) == SYS_restart_syscall && pc_is_at_call(context)) {
        pc_return_from_call(context, sleep_on(context, is_shared ? 0 : PC_SIGNAL_BIT(signal)));
        return;
    }
#ifdef __x86_64__
    if (!is_shared && context->uc_mcontext.gregs[REG_RAX] == -EINTR)
        undo_interruption(context, PC_SIGNAL_BIT(signal), source);
#else
    (void)source;
#endif
}
