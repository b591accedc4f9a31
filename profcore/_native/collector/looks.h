/* Samples running threads from outside, without a signal. Collector only.
 *
 * The kernel shows no registers of a running thread, so a look has Python frames alone. Two kinds
 * of thread get looks: one that has no source of signals, and one whose kernel time no ticks
 * account for. In the second, analysis finds the lines that have more looks than their user time
 * explains. */
#pragma once

#include "collector/threads.h"

/* Decides whether a thread's kernel time needs looks. Call it after a drain. */
void pc_looks_review(struct pc_thread *thread, int64_t cpu_ns, int64_t now);
bool pc_looks_are_wanted(int64_t now);
/* Call it only at moments that the program has no say in. */
void pc_looks_take(struct pc_settings settings);
