/* Keeps a sampled thread from taking a signal that the kernel has woken the main thread for.
 *
 * A thread that returns from any handler takes whatever is pending for the process. The main thread
 * then finds nothing and sleeps on, and Python, which runs handlers only there, misses a Ctrl-C. */
#pragma once

#include <ucontext.h>

#include "base/common.h"

/* Signal-safe, and last in the handler of any other thread. Waits for the main thread to take what
 * is pending. `unwanted` gathers the signals that it did not take, which are not waited for again:
 * they are for this thread. */
void pc_leave_signals_to_main_thread(const ucontext_t *context, uint64_t *unwanted);
