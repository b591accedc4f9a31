/* The signal handler. It copies and returns; all that it calls is signal-safe. */
#ifndef PC_HANDLER_H
#define PC_HANDLER_H

#include <signal.h>

#include "spool/control.h"
#include "capture/ring.h"
#include "capture/stack_delta.h"
#include "stacks/interleave.h"

/* One slot of the ring. Python frames follow it, then the bytes of the C stack. */
struct pc_capture {
    struct pc_spooled_sample sample;
    uint32_t slot;
    bool has_stack; /* false between windows, where only the time counts */
    struct pc_registers registers;
    struct pc_raw_stack raw;
    struct pc_changes changes; /* which bytes follow */
};

extern struct pc_ring pc_captures;

void pc_handle_signal(int number, siginfo_t *info, void *context);

/* Collector only. A period of 0 makes the handler inert. */
void pc_handler_configure(struct pc_settings settings);

#endif
