/* How long each thread has been where it is, for a dump. About once a second, with a window or
 * without, the collector reads each thread's CPU clock and, if that has moved, its Python frames.
 * Collector only. */
#pragma once

#include "base/common.h"

/* The first of the latest checks that found the same. The truth is up to one check earlier. */
struct pc_stay {
    int64_t idle_since_ns; /* the same CPU clock */
    int64_t here_since_ns; /* the same Python frames, each at the same instruction */
};

/* Checks the threads if that is due, and returns the time until it is next. */
int64_t pc_stays_follow(int64_t now, bool is_recording);
/* Checks them now. Only while it records. */
void pc_stays_check(void);
/* Both times are `now` for a thread that the last check did not find. */
struct pc_stay pc_stay_of(int tid, int64_t now);
void pc_stays_clear(void);
