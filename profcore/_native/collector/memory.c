#include "collector/memory.h"

#include <string.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "heap/imports.h"
#include "heap/malloc_hooks.h"
#include "heap/python_hooks.h"
#include "heap/sampler.h"
#include "spool/spool.h"

/* What lasts is told ahead for this long, so that every window meets a notice of it. */
#define NOTICE_SPAN (500 * PC_MILLISECOND)

static struct memory {
    int64_t interval, checked_ns;
    int64_t python_told_ns, library_told_ns;
} memory;

static void write_count(enum pc_notice notice, _Atomic int64_t *counter) {
    if (*counter && pc_spool_has_room())
        pc_spool_notice(notice, memory.checked_ns, atomic_exchange(counter, 0));
}

static void write_lasting(enum pc_notice notice, int64_t *told_ns, const char *library) {
    if (pc_now() < *told_ns - NOTICE_SPAN / 2 || !pc_spool_has_room())
        return;
    struct pc_spooled_notice record = {memory.checked_ns, *told_ns = pc_now() + NOTICE_SPAN, notice,
                                       0};
    pc_spool_add(PC_RECORD_NOTICE, &record, sizeof record, library, strlen(library));
}

static void check(int64_t now) {
    /* A new child, or a window that opens, installs them with the GIL in a moment. */
    if (!pc_python_hooks_try() && now > memory.python_told_ns)
        write_lasting(PC_NOTICE_PYTHON_UNHOOKED, &memory.python_told_ns, "");
    bool was_removed = pc_imports_check(now);
    if (pc_python_hooks_were_removed() || was_removed)
        pc_spool_notice(PC_NOTICE_HOOK_REMOVED, memory.checked_ns, 0);
    const char *library = pc_imports_unhooked();
    if (library)
        write_lasting(PC_NOTICE_LIBRARY_UNHOOKED, &memory.library_told_ns, library);
    write_count(PC_NOTICE_BLOCKS_LOST, &pc_heap_losses.blocks);
    write_count(PC_NOTICE_FREES_LOST, &pc_heap_losses.frees);
    write_count(PC_NOTICE_FREES_UNSEEN, &pc_heap_losses.unseen_frees);
    if (pc_spool_has_room())
        memory.checked_ns = now;
}

void pc_memory_follow(int64_t interval) {
    int64_t now = pc_now();
    if (interval && !memory.interval) {
        memory = (struct memory){.checked_ns = now};
        pc_imports_hook(pc_malloc_hooks, pc_malloc_hook_count);
        pc_python_hooks_try();
        pc_python_hooks_were_removed(); /* No block was followed then. */
        memory.python_told_ns = pc_now() + NOTICE_SPAN / 10;
    }
    if (interval || memory.interval)
        check(now);
    if (interval != memory.interval)
        pc_heap_sample_at(memory.interval = interval);
    if (!interval) { /* A forked child has them too. */
        pc_python_hooks_remove();
        pc_imports_unhook();
    }
}

PC_RESET_AFTER_FORK(memory) {
    memory = (struct memory){0};
}
