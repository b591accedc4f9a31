/* Waiting on a word, which may be shared between processes. Any thread, outside the handler. */
#pragma once

#include <limits.h>
#include <linux/futex.h>

#include "base/clock.h"

/* Returns early on any signal. A timeout of 0 is none. */
static inline void pc_futex_wait(uint32_t *word, uint32_t seen, int64_t timeout_ns) {
    struct timespec timeout = pc_timespec(timeout_ns);
    syscall(SYS_futex, word, FUTEX_WAIT, seen, timeout_ns ? &timeout : NULL);
}

static inline void pc_futex_wake(uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX);
}
