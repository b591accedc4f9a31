/* The two sources of a thread's signals. Collector only.
 *
 * A perf event on the task clock gives the rate, but for user code alone: one that fires in the
 * kernel would break blocking calls with EINTR. A timer on the thread's CPU clock fires only at
 * ticks, and is delivered on the way back to user code; it sees the kernel's share. */
#pragma once

#include <linux/perf_event.h>

#include "collector/threads.h"

void pc_timers_arm(struct pc_thread *thread, int signal, int64_t period_ns);
void pc_timers_disarm(struct pc_thread *thread);
/* The CPU clock of a thread that has ended, by its event's count. 0 without an event. */
int64_t pc_timers_final_cpu(const struct pc_thread *thread);

/* Opens a software event on user code, or returns -1 and sets errno. */
int pc_open_event(struct perf_event_attr attributes, int tid);
