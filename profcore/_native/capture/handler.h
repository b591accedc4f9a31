/* The signal handler. It copies a thread's stacks into the ring and returns; all that it calls is
 * signal-safe. */
#pragma once

#include <signal.h>

#include "capture/raw_stack.h"
#include "capture/ring.h"
#include "capture/stack_delta.h"
#include "spool/control.h"
#include "spool/spool.h"

/* One item of the ring. Python frames follow it, then the bytes of the C stack, then the labels. */
struct pc_capture {
    struct pc_spooled_sample sample;
    uint32_t slot;
    bool has_stack; /* false between windows, where only the time counts */
    struct pc_registers registers;
    struct pc_raw_stack raw;
    struct pc_stack_delta delta; /* which bytes follow */
};

extern struct pc_ring pc_captures;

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
