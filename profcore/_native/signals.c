#include "signals.h"

#include <stddef.h>

#include "handler.h"

static const int candidates[] = {SIGURG, SIGWINCH};
#define CANDIDATE_COUNT (sizeof candidates / sizeof *candidates)

static struct sigaction previous[CANDIDATE_COUNT];
static bool ever_installed[CANDIDATE_COUNT];

static bool is_function(const struct sigaction *action) {
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static void install(size_t index, const struct sigaction *replaced) {
    /* SA_ONSTACK, because Go's stacks are too small for a signal. */
    struct sigaction ours = {.sa_sigaction = pc_handle_signal,
                             .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    sigfillset(&ours.sa_mask);
    previous[index] = *replaced;
    ever_installed[index] = true;
    /* Should another thread install a handler just now, that is the one to pass signals on to. */
    sigaction(candidates[index], &ours, &previous[index]);
}

int pc_signal_claim(void) {
    struct sigaction current[CANDIDATE_COUNT];
    for (size_t i = 0; i < CANDIDATE_COUNT; i++)
        if (!sigaction(candidates[i], NULL, &current[i]) &&
            current[i].sa_sigaction == pc_handle_signal)
            return candidates[i];
    for (size_t i = 0; i < CANDIDATE_COUNT; i++)
        if (current[i].sa_handler == SIG_DFL) {
            install(i, &current[i]);
            return candidates[i];
        }
    /* A handler that replaced ours may pass signals on to ours: standing before it would loop. */
    for (size_t i = 0; i < CANDIDATE_COUNT; i++)
        if (!ever_installed[i]) {
            install(i, &current[i]);
            return candidates[i];
        }
    return 0;
}

static struct sigaction *previous_of(int number) {
    return &previous[number == candidates[0] ? 0 : 1];
}

void pc_signal_discard_pending(int number) {
    struct sigaction ignore = {.sa_handler = SIG_DFL}, current;
    if (!number || is_function(previous_of(number)) || sigaction(number, NULL, &current) ||
        current.sa_sigaction != pc_handle_signal)
        return;
    sigaction(number, &ignore, &current);
    sigaction(number, &current, NULL);
}

void pc_signal_pass_on(int number, siginfo_t *info, void *context) {
    const struct sigaction *action = previous_of(number);
    if (!is_function(action))
        return;
    if (action->sa_flags & SA_SIGINFO)
        action->sa_sigaction(number, info, context);
    else
        action->sa_handler(number);
}
