/* The signal handler. It copies a thread's stacks into the ring and returns; all that it calls is
 * signal-safe. */
#pragma once

#include <signal.h>

#include "capture/stacks.h"
#include "spool/control.h"
#include "spool/spool.h"

/* The signals that can sample, in order of preference. See collector/signals.h. */
#define PC_SIGNALS {SIGURG, SIGWINCH}
#define PC_SIGNAL_COUNT 2

/* What ours replaced, for each of them. The collector writes an entry as it installs ours. */
extern struct sigaction pc_previous_actions[PC_SIGNAL_COUNT];

static inline size_t pc_signal_index(int number) {
    return number != SIGURG;
}

static inline bool pc_is_function(const struct sigaction *action) {
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

void pc_handle_signal(int number, siginfo_t *info, void *context);

/* The collector, or a child after a fork. A period of 0 makes the handler do nothing. */
void pc_handler_configure(struct pc_settings settings);
