/* Makes one stack of a thread's native and Python frames. Collector only.
 *
 * Each call of the evaluator leaves an entry (capture/python_frames.h) at an address on the C
 * stack. The native frame that owns that address is replaced by the Python frames of that call. No
 * function name takes part, so it works on a stripped interpreter. Where unwinding stops short of
 * the root, a note says why, and the remaining Python frames follow. */
#pragma once

#include "capture/raw_stack.h"
#include "spool/control.h"

struct pc_mixed_stack {
    uint32_t node; /* 0 when the Python frames were torn, and `accept_torn` was false */
    bool in_coroutine, torn, wants_more_stack;
};

struct pc_mixed_stack pc_interleave(const struct pc_raw_stack *raw, struct pc_settings settings,
                                    bool accept_torn);
