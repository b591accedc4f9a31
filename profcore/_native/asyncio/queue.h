/* The samples of tasks on their way to the collector, which names their frames. The caller holds
 * the mutex of asyncio/tasks.c. */
#pragma once

#include "spool/spool.h"
#include "asyncio/tasks.h"

struct pc_queued_sample {
    struct pc_spooled_sample sample;
    int64_t tid;
    /* The labels follow, in whole words, and then this many pc_python_frame. */
    size_t labels_size, depth;
};

#define PC_IN_WORDS(size) (((size) + 7) & ~(size_t)7)

/* Thins out short waits when they are very many. Gives the weight to record, or 0. */
int64_t pc_task_wait_weight(int64_t wait_ns, int64_t now);

/* Starts a sample. Then add its chains, innermost first. */
void pc_task_queue_begin(struct pc_spooled_sample sample, int tid, struct pc_buffer labels);
void pc_task_queue_add(const struct pc_await *chain, size_t depth);

struct pc_buffer pc_task_queue_take(void);
