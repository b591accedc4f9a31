/* Notes where the Python threads are at the moment when a library's worker thread is sampled. One
 * of them may be waiting for that work, and gets no sample of its own.
 *
 * The worker's handler reads each Python thread's CPU clock, and copies the Python frames of those
 * that have run since their last copy. So the latest copy of each thread holds for every sample of
 * a worker. The frames do not say which library a thread is in: collector/workers.h finds that. */
#pragma once

#include "base/clock.h"
#include "capture/slots.h"

#define PC_KNOWN_SITES 256

/* Written by the collector, but where a comment says otherwise. */
extern struct pc_callers {
    _Atomic bool are_wanted;
    _Atomic bool are_outdated; /* a thread has started that may be a Python thread */
    _Atomic int wakes_left;    /* for which handlers may cut the collector's sleep short */
    /* At `site % PC_KNOWN_SITES`: a site for whose waits the collector need not be woken. */
    _Atomic uint64_t known_sites[PC_KNOWN_SITES];
    _Atomic int64_t idle_due_ns; /* handlers: before this, none reads idle threads again */
} pc_callers;

static inline bool pc_caller_is_idle(const struct pc_slot *slot, int64_t time_ns) {
    return time_ns - slot->caller.moved_ns > PC_SECOND;
}

/* Signal-safe. For each sample of time. Returns whether the thread is a worker. */
bool pc_callers_capture(struct pc_slot *own, int64_t now, int64_t cpu_ns);
