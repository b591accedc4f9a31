/* One stack from a thread's native and Python frames. Collector only. */
#pragma once

#include "capture/raw_stack.h"
#include "spool/control.h"

struct pc_woven {
    uint32_t node; /* 0 when the Python frames were torn, and `accept_torn` was false */
    bool in_coroutine, torn, wants_more_stack;
};

struct pc_woven pc_weave(const struct pc_raw_stack *raw, struct pc_settings settings,
                         bool accept_torn);
