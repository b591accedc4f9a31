/* The kernel's word on new threads, ended threads and new code, and the collector's
 * sleep, which that word cuts short. Each thread has a dummy event that reports what it starts
 * and maps, so the cost does not grow with the number of processors. Collector only. */
#pragma once

#include "collector/threads.h"

/* Call with each start of recording; it acts once. */
void pc_watch_open(void);
void pc_watch_close(void);

/* False where the event or its buffer is refused: then threads are found by polling. */
bool pc_watch_start(struct pc_thread *thread);
void pc_watch_stop(struct pc_thread *thread);

/* Acts on all that has been reported. */
void pc_watch_poll(void);
/* Returns early on a report, or when it is woken. */
void pc_watch_sleep(int64_t timeout_ns);
