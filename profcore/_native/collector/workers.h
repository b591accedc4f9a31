/* Writes where the Python threads are while a library's workers run. Collector only.
 *
 * The workers' handlers copy Python frames: capture/callers.h. The native frames of a thread that
 * waits can be read only from here, and later. They tell analysis which library a line calls, also
 * for those of its calls that end too soon to be read. */
#pragma once

#include "capture/stacks.h"
#include "collector/threads.h"

/* From the ring: a Python thread's frames, and then the worker's sample that they are for. */
void pc_workers_take_caller(const struct pc_capture *capture);
void pc_workers_take_sample(struct pc_thread *worker, int64_t time_ns);

/* After arming the threads, and after each drain. In wall mode a caller has the time of its wait,
 * which its workers' time would count again, so none is followed. */
void pc_workers_start(struct pc_settings settings);
void pc_workers_follow(struct pc_settings settings, bool wall);

void pc_workers_thread_started(void);
void pc_workers_thread_ended(struct pc_thread *thread);
/* The next segment gets all places again. */
void pc_workers_hold(void);
