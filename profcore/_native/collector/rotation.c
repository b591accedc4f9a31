#include "collector/rotation.h"

#include "asyncio/tasks.h"
#include "collector/drain.h"
#include "collector/rss.h"
#include "collector/threads.h"
#include "collector/workers.h"
#include "stacks/intern.h"
#include "stacks/unwind_cache.h"

/* An id that outlives the segment is either held, or forgotten here. */
static void settle_ids(void) {
    for (struct pc_thread *thread = pc_threads; thread < pc_threads + pc_slot_count; thread++) {
        if (!thread->tid)
            continue;
        pc_definition_hold(PC_RECORD_NODES, thread->last_node);
        pc_definition_hold(PC_RECORD_NODES, thread->wall.wait.node);
        thread->clock.is_owed = true;
    }
    pc_workers_hold();
    pc_modules_hold();
    pc_stacks_clear();
    pc_unwind_cache_clear();
}

void pc_rotate(struct pc_settings settings) {
    /* Other threads write the names of tasks. What this drain leaves for the next segment was
     * sampled after the names were forgotten, so its own names are written again. */
    pc_tasks_forget_names();
    if (settings.period_ns)
        pc_drain(settings);
    pc_tasks_write_sampled_names();
    settle_ids();
    pc_spool_rotate();
    if (settings.period_ns)
        pc_rss_restart();
    pc_spool_write(0);
}
