/* Cuts the collector's sleep short while it records.
 *
 * Where perf events are allowed, it sleeps in ppoll. No other thread can reach its descriptors, and
 * a signal cannot end that call: a handler would be the program's business, and a signalfd wakes at
 * every sample. But all threads share its mappings, and a perf event hangs up when its page is
 * unmapped. Without events it sleeps in sigtimedwait. A waker cannot know which, so it does both.
 */
#pragma once

#include <signal.h>

#include "base/common.h"

/* Sent to the collector thread alone, which blocks it. The kernel never raises it. */
#define PC_WAKE_SIGNAL SIGSTKFLT

/* The collector sets all four. A waker only sets `woken` and takes the page. */
extern struct pc_wake {
    _Atomic int pid, tid; /* `tid` is 0 while there is no collector to wake */
    _Atomic bool woken;   /* since its present round began; it does not sleep then */
    void *_Atomic page;
} pc_wake;

/* Signal-safe, any thread. */
void pc_wake_collector(void);
void pc_wake_unmap_page(void);
