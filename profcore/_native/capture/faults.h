/* What a signal can learn of the resident set. Its size is in /proc alone, and a handler that
 * opened that would take a descriptor of the program's. See collector/resident.h. */
#pragma once

#include <sys/resource.h>

#include "base/clock.h"
#include "capture/slots.h"

struct pc_growth {
    int64_t highest_rss;    /* the most that the process has ever had */
    int64_t faults, cpu_ns; /* the thread's, since its last sample */
};

/* Signal-safe. */
static inline struct pc_growth pc_own_growth(struct pc_handler_state *state, int64_t cpu_ns) {
    struct rusage usage;
    if (syscall(SYS_getrusage, RUSAGE_THREAD, &usage))
        return (struct pc_growth){0};
    int64_t faults = usage.ru_minflt + usage.ru_majflt;
    struct pc_growth growth = {usage.ru_maxrss * 1024, faults - state->faults,
                               cpu_ns - state->faults_cpu_ns};
    state->faults = faults;
    state->faults_cpu_ns = cpu_ns;
    return growth;
}
