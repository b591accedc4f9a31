#include "collector/signals.h"

#include "base/clock.h"
#include "capture/handler.h"
#include "os/signal_masks.h"

#define MASK_INTERVAL (30 * PC_MILLISECOND)

static const int candidates[PC_SIGNAL_COUNT] = PC_SIGNALS;
static _Atomic bool may_be_called[PC_SIGNAL_COUNT]; /* by whichever handler is there now */
static _Atomic bool withheld[PC_SIGNAL_COUNT], avoided[PC_SIGNAL_COUNT];
static _Atomic int64_t mask_due_ns;

void pc_signal_review_mask(void) {
    mask_due_ns = 0;
}

void pc_signal_withhold(int number) {
    withheld[pc_signal_index(number)] = true;
}

void pc_signal_release(int number, bool replaced) {
    if (replaced)
        may_be_called[pc_signal_index(number)] = false;
    withheld[pc_signal_index(number)] = false;
}

void pc_signal_avoid(int number) {
    avoided[pc_signal_index(number)] = true;
}

static bool is_ignored(int number) {
    struct sigaction action;
    bool by_default =
        number == SIGCHLD || number == SIGCONT || number == SIGURG || number == SIGWINCH;
    return sigaction(number, NULL, &action) == 0 &&
           (action.sa_handler == SIG_IGN || (by_default && action.sa_handler == SIG_DFL));
}

/* No handler of the program's may run inside ours. But the kernel drops an ignored signal only
 * while it is open: blocked, it wakes another thread, whose epoll_wait then fails with EINTR.
 * Returns whether the mask changed. */
static bool open_ignored_signals(sigset_t *mask, int own) {
    bool changed = false;
    for (int number = 1; number <= PC_LAST_SIGNAL; number++) {
        bool block = number == own || !is_ignored(number);
        bool is_libcs = number >= PC_LIBC_SIGNAL && number < SIGRTMIN;
        if (number != SIGKILL && number != SIGSTOP && !is_libcs &&
            block != sigismember(mask, number)) {
            (block ? sigaddset : sigdelset)(mask, number);
            changed = true;
        }
    }
    return changed;
}

/* Unless the program has set a handler of its own meanwhile. */
static void put_back(int number, const struct sigaction *ours, void (*expected)(int)) {
    struct sigaction meanwhile;
    if (sigaction(number, ours, &meanwhile) == 0 && meanwhile.sa_handler != expected)
        sigaction(number, &meanwhile, NULL);
}

static void update_mask(int number, struct sigaction *ours) {
    int64_t now = pc_now();
    if (now < mask_due_ns)
        return;
    mask_due_ns = now + MASK_INTERVAL;
    /* Read again, so that the program has only microseconds in which to set its own. */
    struct sigaction current;
    if (open_ignored_signals(&ours->sa_mask, number) && sigaction(number, NULL, &current) == 0 &&
        current.sa_sigaction == pc_handle_signal)
        put_back(number, ours, current.sa_handler);
}

static void install(size_t index, const struct sigaction *replaced) {
    /* The program's own signals must interrupt its calls as they did. */
    int restart = pc_is_function(replaced) ? replaced->sa_flags & SA_RESTART : SA_RESTART;
    /* SA_ONSTACK, because Go's stacks are too small for a signal. */
    struct sigaction ours = {.sa_sigaction = pc_handle_signal,
                             .sa_flags = SA_SIGINFO | SA_ONSTACK | restart};
    sigfillset(&ours.sa_mask);
    *(unsigned long *)&ours.sa_mask |= PC_LIBC_SIGNAL_BIT; /* sigaddset refuses it */
    open_ignored_signals(&ours.sa_mask, candidates[index]);
    pc_previous_actions[index] = *replaced;
    may_be_called[index] = true;
    /* Should another thread install a handler just now, that is the one to pass signals on to. */
    sigaction(candidates[index], &ours, &pc_previous_actions[index]);
}

/* From worst to best. PROGRAMS: the program handles or ignores it. SHARED: ours is installed, and
 * passes the program's signals on. */
enum rank { UNUSABLE, AVOIDED, PROGRAMS, SHARED, FREE, OURS };

static enum rank rank_of(size_t index, const struct sigaction *current) {
    bool ours = current->sa_sigaction == pc_handle_signal;
    if (withheld[index])
        return UNUSABLE;
    /* A handler that replaced ours may pass signals on to ours. Installing ours over it would
     * loop. */
    if (!ours && pc_is_function(current) && may_be_called[index])
        return UNUSABLE;
    if (avoided[index])
        return AVOIDED;
    if (ours)
        return pc_is_function(&pc_previous_actions[index]) ? SHARED : OURS;
    return current->sa_handler == SIG_DFL ? FREE : PROGRAMS;
}

int pc_signal_claim(void) {
    struct sigaction current[PC_SIGNAL_COUNT] = {0};
    enum rank best_rank = UNUSABLE;
    size_t best = 0;
    for (size_t i = 0; i < PC_SIGNAL_COUNT && best_rank != OURS; i++) {
        enum rank rank =
            sigaction(candidates[i], NULL, &current[i]) ? UNUSABLE : rank_of(i, &current[i]);
        if (rank > best_rank) {
            best_rank = rank;
            best = i;
        }
    }
    if (best_rank == UNUSABLE)
        return 0;
    if (current[best].sa_sigaction != pc_handle_signal)
        install(best, &current[best]);
    else
        update_mask(candidates[best], &current[best]);
    return candidates[best];
}

/* Setting a signal's action to one that ignores it makes the kernel drop all that are pending. */
void pc_signal_discard_pending(int number) {
    struct sigaction ignore = {.sa_handler = SIG_DFL}, current;
    if (!number || pc_is_function(&pc_previous_actions[pc_signal_index(number)]) ||
        sigaction(number, NULL, &current) || current.sa_sigaction != pc_handle_signal)
        return;
    sigaction(number, &ignore, &current);
    put_back(number, &current, SIG_DFL);
}
