/* The page through which a process tells its descendants, and its own collector, when
 * to record. It is the start of the process's spool file, mapped by it and all its descendants.
 * profcore/spool/page.py reads the same layout. */
#pragma once

#include "base/common.h"

/* cffi: begin */
/* Timers run on for this long after a window, so that the next one costs no system call. */
#define PC_LINGER_NS 50000000
#define PC_MAX_PAGES 32

/* A bit set: with neither bit, the channel counts all windows of the process itself. */
#define PC_CHANNEL_WALL 1
#define PC_CHANNEL_CHILDREN 2

struct pc_channel {
    int64_t open;      /* windows open now */
    int64_t closed_ns; /* when one last closed */
};

struct pc_page {
    char magic[8];
    /* Written by the process's Python side. */
    int64_t ending; /* how it ended, see page.py */
    int64_t role;   /* what it does for the run's file, see page.py */
    int64_t rate, native, frame_pointers_only, spool_limit;
    int64_t flush_request_ns;
    struct pc_channel channels[4];
    /* Written by its collector. */
    int64_t collector_tid, recording, flushed_ns, written_ns;
    int64_t write_errno, write_failed_ns; /* of a failure that still lasts */
    /* Written as the process ends: what saving took, and its CPU clock then and at the very end. */
    int64_t saving_cpu_ns, saved_cpu_ns, exit_cpu_ns;
    /* Used in the first page of the tree alone, by all of its processes. */
    int64_t last_sample_ns;
    uint32_t doorbell;
};

/* Whether a store to a mapped page there needs a new block, and so raises SIGBUS on a full disk. */
bool pc_copies_on_write(const char *directory);
/* Maps the spool files of this process's ancestors, oldest first, and its own, which is last.
 * Returns its own page, or NULL. Call it while no collector runs. */
struct pc_page *pc_control_join(char **paths, int count);
struct pc_page *pc_control_first_page(void);
/* Lets go of the files. The pages stay readable, as zeros. */
void pc_control_leave(void);
/* Wakes the idle collectors of the whole tree. */
void pc_control_ring(void);
/* cffi: end */

struct pc_settings {
    int64_t period_ns; /* 0: do not record */
    bool native, frame_pointers_only;
};

struct pc_wish {
    struct pc_settings settings;
    bool wall;
    int64_t flush_ns, spool_limit;
};

struct pc_page *pc_own_page(void);
/* At the process's exit, so that its parent can account for the interpreter's teardown. */
void pc_control_note_exit(void);
const char *pc_own_spool_path(void);
/* Where no directory can be written, a spool has no file, and its page is the process's own. */
bool pc_is_in_memory(const char *spool_path);

/* Signal-safe. Whether a window covers this process now. If so, notes that it was sampled. */
bool pc_control_take_sample(int64_t now);

/* Collector only. */
struct pc_wish pc_control_wish(int64_t now);
uint32_t pc_control_doorbell(void);
/* Sleeps until the doorbell is no longer `seen`. */
void pc_control_wait(uint32_t seen);
