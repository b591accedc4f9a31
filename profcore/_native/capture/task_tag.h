/* Which asyncio task a thread runs, as far as the signal handler needs to know. */
#pragma once

#include <pthread.h>

#include "base/common.h"

struct pc_task_tag {
    _Atomic uint64_t value; /* a sample's `task`; see asyncio/tasks.h, whose lock guards writes */
    _Atomic bool sampled;   /* a sample bears this value, so the task's name must be written */
};

/* Each thread's pc_task_tag. A thread-local variable could allocate at its first use. */
extern pthread_key_t pc_task_key;
extern _Atomic bool pc_has_task_key;

/* Both are signal-safe. A thread that has run no task has NULL for a tag, and gives the value 0. */
static inline struct pc_task_tag *pc_own_task_tag(void) {
    return pc_has_task_key ? pthread_getspecific(pc_task_key) : NULL;
}

static inline uint64_t pc_task_tag_sample(struct pc_task_tag *tag) {
    uint64_t value = tag ? tag->value : 0;
    if (value)
        tag->sampled = true;
    return value;
}
