/* The one C thread of a process that arms the timers, drains the ring, unwinds and
 * writes the spool. It blocks all signals, and never takes the GIL or calls the loader. */
#pragma once

#include "base/common.h"

/* cffi: begin */
/* After pc_control_join. Returns 0 or an errno, once it records if a window asks for that. */
int pc_collector_start(void);
bool pc_collector_is_running(void);
/* Waits until it has acted on the control pages as they are now. False if it does not answer. */
bool pc_collector_sync(void);
/* Writes all that it has, and ends the thread. */
bool pc_collector_stop(void);
/* cffi: end */

/* Any thread. Tells of a thread that the kernel may not have reported. */
void pc_collector_introduce(int tid);
