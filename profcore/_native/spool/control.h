/* The control page: the start of a process's spool file, which it and all its descendants map.
 * Through it the Python side tells their collectors, and its own, when to record. */
#pragma once

#include "spool/layout.h"

/* cffi: begin */
/* Timers run on for this long after a window, so that the next one costs no system call. */
#define PC_LINGER_NS 50000000
#define PC_MAX_PAGES 32

/* The Python side calls these. The first tells whether a store to a mapped page in `directory`
 * needs a new block, and so raises SIGBUS on a full disk. */
bool pc_copies_on_write(const char *directory);
/* Maps the spool files of this process's ancestors, oldest first, and its own, which is last.
 * Returns its own page, or NULL. Call it while no collector runs. */
struct pc_page *pc_control_join(char **paths, int count);
struct pc_page *pc_control_first_page(void);
/* One that no other process of the tree has, whichever reader asks. */
int64_t pc_page_new_process_id(struct pc_page *first);
/* Unmaps the files. The pages stay readable, as zeros. */
void pc_control_leave(void);
/* Wakes the idle collectors of the whole tree. */
void pc_control_notify(void);
/* The same for a visitor, which maps pages by itself. */
void pc_page_notify(struct pc_page *first);
/* cffi: end */

/* The values of PROFCORE_SIGNALS, in the order of profcore/options/config.py. */
enum pc_signals { PC_SIGNALS_AUTO, PC_SIGNALS_ALL, PC_SIGNALS_USER, PC_SIGNALS_NONE };

struct pc_settings {
    int64_t period_ns;       /* 0: do not record */
    int64_t memory_interval; /* 0: do not record memory */
    bool native, frame_pointers_only;
    bool is_continuous; /* nobody waits for its samples, and it is to cost little */
    enum pc_signals signals;
};

/* What the windows and visitors of this process and of its ancestors ask of the collector. */
struct pc_request {
    struct pc_settings settings;
    bool wall;
    bool is_visited;       /* see PC_LOCK_VISIT */
    bool serves_no_window; /* neither this process nor an ancestor has ever had one */
    int64_t flush_ns, spool_limit;
    int64_t dump_ns; /* 0, or a request that is not answered yet */
};

/* Any thread. */
struct pc_page *pc_own_page(void);
/* At the process's exit, so that its parent can account for the interpreter's teardown. */
void pc_control_record_exit(void);
const char *pc_own_spool_path(void);

/* Signal-safe. Whether a window or a visitor covers this process now. If so, the second also sets
 * `last_sample_ns`. */
bool pc_control_has_window(void);
bool pc_control_take_sample(int64_t now);

/* Collector only. */
struct pc_request pc_control_request(int64_t now);
/* Whether this process or an ancestor would become the parent of an orphan. */
bool pc_control_any_adopts_orphans(void);
uint32_t pc_control_doorbell(void);
/* Sleeps until pc_control_notify has moved the doorbell, a futex word, on from `seen`. */
void pc_control_wait(uint32_t seen, int64_t timeout_ns);
