/* The one C thread of a process that arms the timers, drains the ring, unwinds and
 * writes the spool. It blocks all signals, and never takes the GIL or calls the loader. */
#pragma once

#include "base/common.h"

/* cffi: begin */
/* These are for the program's threads. Start it after pc_control_join: that returns 0 or an errno,
 * and if a window is open, only once the timers run. */
int pc_collector_start(void);
bool pc_collector_is_running(void);
/* Waits until it has acted on the control pages as they are now. False if it does not answer. */
bool pc_collector_sync(void);
/* Writes all that it has, and ends the thread. */
bool pc_collector_stop(void);
/* cffi: end */

/* Any thread. Tells of a thread that the kernel may not have reported. */
void pc_collector_add_thread(int tid);
/* Any thread of the program. The last of those that have called this ends the collector. */
void pc_count_thread(void);
