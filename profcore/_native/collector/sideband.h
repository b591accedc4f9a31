/* perf's side-band records (thread start, mmap, exit), on which the collector sleeps. Each thread
 * has a dummy event of its own, so the cost does not grow with the number of processors. Collector
 * only. */
#pragma once

#include "collector/threads.h"

/* Call with each start of recording; it acts once. Returns the errno if events are refused. */
int pc_sideband_open(void);
void pc_sideband_close(void);

/* False where the event or its buffer is refused: then threads are found by polling. */
bool pc_sideband_start(struct pc_thread *thread);
void pc_sideband_stop(struct pc_thread *thread);

/* Acts on all records so far. */
void pc_sideband_poll(void);
/* Returns early on a record, or when it is woken (capture/wake.h). */
void pc_sideband_sleep(int64_t timeout_ns);
