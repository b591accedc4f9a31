/* One stack from a thread's native and Python frames. Collector only. */
#ifndef PC_WEAVE_H
#define PC_WEAVE_H

#include "spool/control.h"
#include "capture/python_frames.h"
#include "spool/spool.h"
#include "capture/stack_copy.h"
#include "unwind/unwind.h"

struct pc_raw_stack {
    int64_t time_ns;
    const struct pc_registers *registers; /* NULL when they could not be read */
    struct pc_stack_span span;
    const uint8_t *bytes;
    struct pc_trunk *trunk; /* the one that holds the bytes, if any */
    bool top_unknown;       /* as of a waiting thread: the bytes may go on past the top */
    struct pc_python_walk python;
};

struct pc_woven {
    uint32_t node; /* 0 when the Python frames were torn, and `accept_torn` was false */
    bool in_coroutine, torn, wants_more_stack;
};

struct pc_woven pc_weave(const struct pc_raw_stack *raw, struct pc_settings settings,
                         bool accept_torn);

#endif
