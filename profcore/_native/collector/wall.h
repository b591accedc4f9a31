/* The time that threads spend off the processor, sampled without a signal. Collector only.
 *
 * Between two polls, a thread was off the processor for the elapsed time less its CPU time. That
 * time is "unplaced" until it has a stack. The scheduler tells how much of it the thread was
 * runnable; the rest goes to the wait that the thread is found in. A stack is read only while the
 * thread's CPU clock stands still, and stays good for as long as it does. */
#pragma once

#include "collector/threads.h"

void pc_wall_start(void);
/* Writes all time so far. */
void pc_wall_stop(struct pc_settings settings);
/* Polls the threads that are due. */
void pc_wall_tick(struct pc_settings settings);
/* Polls every thread, and writes all of their time. */
void pc_wall_flush(struct pc_settings settings);
/* Writes the rest of a thread's time, and stops following it. */
void pc_wall_finish(struct pc_thread *thread, int64_t now);
/* Where a thread waits, without a time. The node is 0 if it runs, or its CPU clock has left
 * `cpu_ns`. `ran` is whether that had moved just before. */
struct pc_spooled_sample pc_wall_read(struct pc_thread *thread, int64_t cpu_ns, bool ran,
                                      struct pc_settings settings);
