/* A thread's native and Python stacks as they were copied, before any unwinding. The handler fills
 * it in, and the collector does for a waiting thread. */
#pragma once

#include "capture/python_frames.h"
#include "capture/stack_copy.h"
#include "unwind/unwind.h"

struct pc_raw_stack {
    int64_t time_ns;
    const struct pc_registers *registers; /* NULL when they could not be read */
    struct pc_stack_span span;
    const uint8_t *bytes;
    struct pc_cached_stack *cached; /* the one that holds the bytes, if any */
    bool top_unknown;               /* as of a waiting thread: the bytes may go on past the top */
    struct pc_python_walk python;
    const uint8_t *labels; /* see capture/labels.h */
    uint32_t labels_size;
};
