/* The clocks, in nanoseconds. Any context. */
#pragma once

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/common.h"

#define PC_MICROSECOND INT64_C(1000)
#define PC_MILLISECOND INT64_C(1000000)
#define PC_SECOND INT64_C(1000000000)

/* The kernel counts the first two in whole ticks, and the third exactly. */
enum pc_cpu_clock { PC_TICKS_ALL, PC_TICKS_USER, PC_CPU_EXACT };

/* The kernel's encoding of a thread's clock. Thread 0 is the caller. */
PC_SIGNAL_SAFE static inline clockid_t pc_thread_clock(int tid, enum pc_cpu_clock which) {
    const unsigned per_thread = 4;
    return (clockid_t)(~(unsigned)tid << 3 | per_thread | which);
}

/* -1 when the clock cannot be read, as that of a thread that has ended. */
PC_SIGNAL_SAFE static inline int64_t pc_read_clock(clockid_t clock) {
    struct timespec now;
    return clock_gettime(clock, &now) ? -1 : now.tv_sec * PC_SECOND + now.tv_nsec;
}

PC_SIGNAL_SAFE static inline int64_t pc_now(void) {
    return pc_read_clock(CLOCK_MONOTONIC);
}

PC_SIGNAL_SAFE static inline int64_t pc_thread_cpu(int tid) {
    return pc_read_clock(pc_thread_clock(tid, PC_CPU_EXACT));
}

static inline struct timespec pc_timespec(int64_t ns) {
    return (struct timespec){.tv_sec = ns / PC_SECOND, .tv_nsec = ns % PC_SECOND};
}

PC_SIGNAL_SAFE static inline int pc_tid(void) {
    return (int)syscall(SYS_gettid);
}
