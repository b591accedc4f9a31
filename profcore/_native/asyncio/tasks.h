/* The asyncio tasks that live, which one each thread runs, and where the others wait.
 *
 * gil/task_hooks.c reports each step of a task: its run from one await to the next. What it reports
 * is copied, so the collector needs no GIL and a task that sleeps costs nothing. A task is known by
 * its address until it is freed. A scope is a window that covers one task and those that it
 * creates; a token names it. One mutex guards all of it. */
#pragma once

#include "capture/labels.h"
#include "spool/control.h"
#include "base/table.h"

/* A bit of a sample's `task`. A step is adopted if it began before the hooks were on, so that they
 * cannot see it end; the next callback of its loop reports that, a little late. */
#define PC_TASK_ADOPTED (UINT64_C(1) << 63)

struct pc_await {
    uint64_t code, instruction;
};

/* A task between two steps. */
struct pc_suspension {
    int tid;                  /* of its loop; 0 for the calling thread */
    struct pc_await *chain;   /* outermost first */
    size_t depth;             /* of the chain */
    struct pc_buffer awaited; /* the addresses of the tasks that it waits for */
    struct pc_found_labels labels;
};

/* The following are for any thread, outside signal handlers. None calls into Python. */

void pc_tasks_start(void);
/* After the collector has stopped. */
void pc_tasks_stop(void);

/* It inherits the scope of the task that the calling thread runs. */
void pc_task_created(uint64_t address);
void pc_task_freed(uint64_t address);
/* Whether the task has the name with this hash. */
bool pc_task_is_named(uint64_t address, int64_t hash);
void pc_task_name(uint64_t address, int64_t hash, const char *name, size_t size);

/* The calling thread begins a step. Returns the task that it ran so far, or 0. */
uint64_t pc_task_enter(uint64_t address, bool adopt);
/* The calling thread goes back to `previous`. */
void pc_task_leave(uint64_t previous);
/* The task that the calling thread adopted and has not left, or 0. */
uint64_t pc_task_adopted(void);
/* Does nothing to a task that runs or whose wait is known. */
void pc_task_suspended(uint64_t address, const struct pc_suspension *suspension);

/* With an `expected` of -1, opens the scope `token` for the task. Else puts it back into `token`,
 * if `expected` is its present scope. Returns the old one. */
uint32_t pc_task_set_scope(uint64_t address, int64_t expected, uint32_t token);

/* The `task` to write for a stack. If the stack holds no coroutine, an adopted step has ended. */
static inline uint64_t pc_task_confirm(uint64_t task, bool in_coroutine) {
    return task & PC_TASK_ADOPTED && !in_coroutine ? 0 : task & ~PC_TASK_ADOPTED;
}

/* Collector only. */
uint64_t pc_task_sample_other(int tid);
/* The address of the value of the thread's tag, or 0. It is freed when the thread ends. */
uint64_t pc_task_tag_of(int tid);
/* Waits are written only in wall mode. */
void pc_tasks_set_wall(bool wall);
/* Queues the waits that have lasted long or, with `all`, every one. */
void pc_tasks_sweep(bool all);
/* Queues where each task is. */
void pc_tasks_dump(void);
/* For a new segment: from now on, each name is written again when it is needed. */
void pc_tasks_forget_names(void);
/* Writes the names that samples may bear without a further step. */
void pc_tasks_write_sampled_names(void);
/* Empties the queue of asyncio/queue.h. The caller frees the result. */
struct pc_buffer pc_tasks_take_queue(void);
