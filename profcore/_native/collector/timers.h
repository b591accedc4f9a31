/* The sources of a thread's signals. Collector only.
 *
 * A perf event on the task clock gives the rate, but for user code alone: one that fires in the
 * kernel would break blocking calls with EINTR. A timer on the thread's CPU clock fires only at
 * ticks, and is delivered on the way back to user code; it sees the kernel's share.
 *
 * While memory is recorded, a second event samples the page faults of user code. */
#pragma once

#include <linux/perf_event.h>

#include "collector/sources.h"
#include "collector/threads.h"

/* Before any thread is armed. */
void pc_timers_start(struct pc_sources sources);
/* A thread that gets neither source is left to collector/looks.h. */
void pc_timers_arm(struct pc_thread *thread);
void pc_timers_disarm(struct pc_thread *thread);
/* Gives events new periods. Call it only at moments that the program has no say in. */
void pc_timers_vary(int64_t now);
/* Tells the spool which sources the threads have had to do without. */
void pc_timers_write_notices(int64_t since_ns);
/* The time that one of the thread's samples of user code, or of the kernel, stands for. */
int64_t pc_timers_step(const struct pc_thread *thread, bool in_kernel);
/* The CPU clock of a thread that has ended, by its event's count. 0 without an event. */
int64_t pc_timers_final_cpu(const struct pc_thread *thread);

/* Opens a software event on user code, or returns -1 and sets errno. */
int pc_open_event(struct perf_event_attr attributes, int tid);
/* Turns that errno into the value of a PC_NOTICE_NO_EVENT. */
int pc_explain_refusal(int error);
