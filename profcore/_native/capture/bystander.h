/* Keeps a sampled thread from taking a signal that the kernel has woken the main thread for.
 *
 * A thread that returns from any handler takes whatever is pending for the process. The main thread
 * then finds nothing and sleeps on, and Python, which runs handlers only there, misses a Ctrl-C. */
#pragma once

#include <ucontext.h>

#include "base/common.h"

/* The signals that the main thread has failed to take. They may be for this thread alone, so for a
 * while they are not waited for. */
struct pc_unwanted {
    uint64_t signals;
    int64_t until_ns;
};

/* Signal-safe, and last in the handler of any other thread. Waits for the main thread to take what
 * is pending, other than our own `signal`. */
void pc_leave_signals_to_main_thread(const ucontext_t *context, int signal,
                                     struct pc_unwanted *unwanted);
