/* Samples running threads from outside, without a signal. Collector only.
 *
 * The kernel shows no registers of a running thread, so a look has Python frames alone. A thread
 * gets looks if it has no source of signals, or for a while once its signals are seen to miss time.
 * Analysis then finds the lines that have more looks than the signals explain. */
#pragma once

#include "capture/python_frames.h"
#include "collector/threads.h"

/* Sees whether a thread's signals miss kernel time. Call it after a drain. */
void pc_looks_review(struct pc_thread *thread, int64_t cpu_ns, int64_t now);
/* Sees whether threads that have only ticks run in step with them. Call the first with each such
 * sample, and the second at moments that the program has no say in. */
void pc_looks_count_tick(struct pc_thread *thread, const struct pc_python_walk *walk);
void pc_looks_probe(struct pc_settings settings, int64_t now);

bool pc_looks_are_wanted(int64_t now);
/* `due_ns` is a moment that the program had no say in, and has just passed. */
void pc_looks_take(struct pc_settings settings, int64_t due_ns);
/* Gives `sample` a node and a task. Returns whether that reaches the innermost Python frame. */
bool pc_looks_read(const struct pc_thread *thread, struct pc_spooled_sample *sample);
