/* Which system call a signal has just ended with EINTR. The kernel has overwritten its number.
 *
 * Most code loads the number as a constant just before the call. musl, and glibc from 2.41 on, make
 * all blocking calls from one stub. Trial calls show where that keeps the number.
 *
 * This is for x86_64. On aarch64 the first argument is lost instead, and nothing has it. */
#pragma once

#include <ucontext.h>

#include "base/common.h"

/* Signal-safe. The call's number, or -1 if it is unknown or the thread is at no such return. */
long pc_interrupted_call(const ucontext_t *context);

/* Signal-safe. Whether the thread's next instruction is a system call. */
bool pc_is_at_call(const ucontext_t *context);

/* On a thread that blocks `signal`, whose handler calls the next function. Returns whether the
 * calls of this libc can be told. */
bool pc_calls_learn(int signal);
/* Signal-safe. Whether the signal was that of a trial call. */
bool pc_calls_observe(const ucontext_t *context);
