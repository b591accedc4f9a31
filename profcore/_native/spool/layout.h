/* The layout of a spool: the control page, and the checksummed records of the segments.
 *
 * profcore/spool/layout.py states it for readers that lack the extension, and a test holds the two
 * together, field by field. A spool is private to one version: with any change, change MAGIC in
 * profcore/spool/page.py. */
#pragma once

#include "base/common.h"

#define PC_PAGE_SIZE 32768
#define PC_RECORD_MAGIC 0x52c0f0a5
#define PC_SCOPE_BITS 24
#define PC_ERRNO_BITS 16 /* of a notice's value */

/* The bytes of a page's file that are locked while its collector runs, and while its process has it
 * mapped. The kernel drops both locks however the process ends. */
enum pc_lock {
    PC_LOCK_COLLECTING,
    PC_LOCK_MAPPED,
    /* A visitor, such as `profcore attach`, shares one of these for each thing that it wants. So
     * its wishes end with it. */
    PC_LOCK_VISIT,
    PC_LOCK_SAMPLES,
    PC_LOCK_WAITS,
    PC_LOCK_MEMORY,
    PC_LOCK_DESCENDANTS,
};
enum pc_ending { PC_ENDING_RUNNING, PC_ENDING_EXITED, PC_ENDING_EXECUTED };
/* Whose window of a continuous recording a process is in: none, its own, or one that it was forked
 * in. */
enum pc_continuous { PC_CONTINUOUS_NOT, PC_CONTINUOUS_OWNER, PC_CONTINUOUS_HEIR };

/* cffi: begin */
/* A channel counts one kind of window, and its index is a set of these bits. With none, it
 * counts all windows; with the second, those that cover descendants. */
#define PC_CHANNEL_WALL 1
#define PC_CHANNEL_CHILDREN 2
#define PC_CHANNEL_MEMORY 4

struct pc_channel {
    int64_t open;      /* windows open now */
    int64_t closed_ns; /* when one last closed */
};

struct pc_page {
    char magic[8];
    /* Written by the process's Python side. */
    int64_t ending; /* a pc_ending */
    int64_t role;   /* what it does for the run's file, see profcore/spool/page.py */
    int64_t rate, native, frame_pointers_only, signals, spool_limit, memory_interval;
    int64_t flush_request_ns;
    struct pc_channel channels[8];
    int64_t process_id, wants_reader;
    int64_t forked_ns;     /* when it last forked inside a window */
    int64_t bequeathed_ns; /* when it began to exit, and so left its windows to its heirs */
    /* A forked child is an heir while it is inside a window of the process that is this many
     * generations above it. It records for that window once that process has gone. */
    int64_t heir_of, heir_of_wall, heir_of_memory;
    int64_t continuous; /* a pc_continuous */
    /* Written by visitors. The first changes with their locks. */
    int64_t visited_ns, visitor_rate, visitor_native, visitor_frame_pointers_only;
    int64_t visitor_memory_interval, dump_asked_ns;
    /* Written by its collector. */
    int64_t dumped_ns, gil_holder; /* the request that it has last answered, and a thread then */
    int64_t collector_tid, recording, flushed_ns, written_ns;
    int64_t write_errno, write_failed_ns; /* of a failure that still lasts */
    int64_t segment;                      /* the number of the newest; the others are finished */
    int64_t reach_ns;                     /* the most that a sample began before its segment did */
    /* A PC_NOTICE_DROPPED that could not be written yet: its value, or 0, and its span. */
    int64_t dropped, dropped_since_ns, dropped_until_ns;
    int64_t inherited_ns;               /* since when it has recorded as an heir */
    int64_t adopts_orphans, has_keeper; /* see os/spawn.h */
    int64_t readers_started, reader_errno;
    /* Written as the process ends: what saving took, and its CPU clock then and at the very end. */
    int64_t saving_cpu_ns, saved_cpu_ns, exit_cpu_ns;
    /* Used in the first page of the tree alone, by all of its processes and by the reader. */
    int64_t last_sample_ns, processes;
    int64_t reader_pid, keeper_pid, reader_rounds, reader_flush_ns;
    uint32_t doorbell, reader_bell;
    /* The mailbox, see spool/mailbox.h. */
    uint32_t asked, answered, request_size, answer_size;
    char identity[3536]; /* see profcore/spool/page.py */
    char request[4096];
    char answer[24576];
};
/* cffi: end */

struct pc_record_header {
    uint32_t magic, kind, size, checksum; /* CRC-32 of the payload, started from `kind` */
};

enum pc_record_kind {
    PC_RECORD_SAMPLES = 1, /* pc_spooled_sample, many */
    PC_RECORD_NODES,       /* pc_spooled_node, many */
    PC_RECORD_FRAMES,      /* pc_spooled_frame, many */
    PC_RECORD_CODE,        /* pc_spooled_code, a name, a file name */
    PC_RECORD_MODULE,      /* pc_spooled_module, a path */
    PC_RECORD_THREAD,      /* pc_spooled_thread, a name */
    PC_RECORD_NOTICE,      /* pc_spooled_notice, perhaps a library's path */
    PC_RECORD_TASK,        /* a task's number in 64 bits, a name */
    PC_RECORD_BYTECODE,    /* pc_spooled_bytecode, the bytecode as the interpreter has adapted it */
    PC_RECORD_OPENING,     /* pc_spooled_opening */
    PC_RECORD_CLOSING,     /* the time, in 64 bits */
    PC_RECORD_EVICTIONS,   /* pc_spooled_eviction, many: all so far, oldest first */
    PC_RECORD_TASK_SCOPE,  /* pc_spooled_scope */
    PC_RECORD_LABELS,      /* pc_spooled_labels, the text of capture/labels.h */
    PC_RECORD_ROUTE,       /* a request's serial in 64 bits, such text */
    PC_RECORD_BLOCKS,      /* pc_spooled_block, many */
    PC_RECORD_FREES,       /* pc_spooled_free, many */
    /* The Python side numbers its own kinds from 32. */
};

/* The first record of a segment. A file holds several where no new one could be made. */
struct pc_spooled_opening {
    int64_t time_ns, time_of_day_ns;
    int64_t repeated_size; /* of this record and of those that it repeats from earlier segments */
};

/* Samples that were deleted at the size limit, with the segments up to this number. */
struct pc_spooled_eviction {
    int64_t since_ns, until_ns, count, segment;
};

/* A scope of tasks, and the one in which it was opened. */
struct pc_spooled_scope {
    uint32_t token, outer;
};

struct pc_spooled_labels {
    uint32_t id, is_folded;
    uint64_t request; /* 0, or the serial of a request that had no route yet */
};

enum pc_sample_kind {
    PC_SAMPLE_USER,         /* of a source that sees only user code; amount: user time */
    PC_SAMPLE_KERNEL,       /* a tick in the kernel; amount: system time; detail: pc_call_digest */
    PC_SAMPLE_TIMER,        /* any tick of a thread that has no event; amount: by the ticks */
    PC_SAMPLE_TIMER_KERNEL, /* the same, in the kernel; detail: pc_call_digest */
    PC_SAMPLE_LOOK,         /* at a thread that gets no signal; amount: the usual interval */
    PC_SAMPLE_EXTRA_LOOK,   /* the same, beside its signals; detail: 1 if it has the line */
    PC_SAMPLE_WAITING,      /* amount: the time waited */
    PC_SAMPLE_GIL,          /* the same; detail: the holder's thread id */
    PC_SAMPLE_BEGIN,        /* the thread's CPU clock when its sampling began */
    PC_SAMPLE_END,          /* and when it ended */
    PC_SAMPLE_MISSED, /* the CPU time up to here could not be sampled; detail: 1 if it blocked the
                         signal */
    PC_SAMPLE_AWAIT,  /* a task waited; amount: for how long */
    PC_SAMPLE_STEP,   /* a task ran; node: the tasks that waited for it */
    PC_SAMPLE_CLOCK, /* the CPU clock and the step of the thread's last sample, which the reader may
                        lack */
    /* A Python thread is here, for the samples of workers from now on; node 0: unknown. cpu_ns: its
     * clock if that stands still, else 0. detail: 1 if it waits and the node has native frames. */
    PC_SAMPLE_CALLER,
    PC_SAMPLE_CALL_SITE, /* the node of an earlier wait at the line where a caller waits now */
    /* From now on, the callers' places hold for this thread's samples, unless detail is a
     * pc_caller_obstacle. */
    PC_SAMPLE_WORKER,
    /* Where a thread or a task is, for a dump. They weigh nothing, and `cpu_ns` is since when it
     * has been there. detail: when the thread last ran, or the number of the task that awaits this.
     */
    PC_SAMPLE_DUMP_RUNNING,
    PC_SAMPLE_DUMP_WAITING,
    PC_SAMPLE_DUMP_GIL,
    PC_SAMPLE_DUMP_TASK,
};

enum pc_caller_obstacle { PC_OBSTACLE_PYTHON_ONLY = 1, PC_OBSTACLE_NO_READV };

/* `cpu_ns` is the thread's CPU clock. In a wait it is a time instead: the wait surely lasted from
 * then until `time_ns`. The rest of its amount is an estimate, and belongs to that first moment. */
struct pc_spooled_sample {
    int64_t time_ns, cpu_ns, amount;
    uint64_t detail;
    uint64_t task;   /* 0, or a task's number above PC_SCOPE_BITS of its innermost scope's token */
    uint32_t node;   /* 0 between windows */
    uint32_t thread; /* a pc_spooled_thread's serial */
    uint16_t kind;
    uint16_t lost, throttled; /* earlier signals whose weight this sample carries */
    uint16_t padding;
};

enum pc_block_kind {
    PC_BLOCK_NEW,     /* bytes that were allocated: a block, or what one has grown by */
    PC_BLOCK_SHRUNK,  /* what is left of a block, whose free comes before */
    PC_BLOCK_TOUCHED, /* growth of the resident set; it has no size, and no free */
};

/* A sample of memory. All those of one block have the time of the first, which names it. */
struct pc_spooled_block {
    int64_t time_ns, first_ns, weight, size;
    uint64_t task;
    uint32_t node, thread, tid; /* `thread` is 0 if that has ended unseen */
    uint16_t kind;
    uint16_t thinning; /* it stands for 2^thinning such samples, see heap/churn.h */
};

struct pc_spooled_free {
    int64_t time_ns, first_ns;
};

struct pc_spooled_node {
    uint32_t id, parent, frame;
};

enum pc_frame_kind {
    PC_FRAME_PYTHON, /* owner: a code object; value: a line, or 0 */
    PC_FRAME_NATIVE, /* owner: a module; value: an ELF address. Without an owner, an address. */
    PC_FRAME_NOTE,   /* owner: the module at fault, or 0; value: a pc_note */
    PC_FRAME_LABELS, /* owner: a pc_spooled_labels. It is no call, and follows the last one. */
};

enum pc_note {
    PC_NOTE_SP_OUTSIDE,
    PC_NOTE_TRUNCATED,
    PC_NOTE_NO_RULE,
    PC_NOTE_REGISTER,
    PC_NOTE_BAD_STEP,
    PC_NOTE_PYTHON_UNREADABLE,
    PC_NOTE_GARBAGE_COLLECTION,
    PC_NOTE_RUNNABLE,
    PC_NOTE_NO_PYTHON,
    PC_NOTE_STATE_UNREADABLE,
    PC_NOTE_NO_FRAME_POINTER,
    PC_NOTE_SHORT_CALLS,
    PC_NOTE_NO_NATIVE,
    PC_NOTE_STALE_COPY,
    PC_NOTE_NOT_SAMPLED,
    PC_NOTE_JIT_LINE, /* the Python frame before it has no line */
};

struct pc_spooled_frame {
    uint32_t id, kind;
    uint64_t owner, value;
};

struct pc_spooled_code {
    uint32_t id, first_line, name_size, is_coroutine;
};

struct pc_spooled_bytecode {
    uint64_t digest;
    uint32_t code, is_rewritten;
};

enum pc_module_flag {
    PC_MODULE_INTERPRETER = 1,
    PC_MODULE_OURS = 2,
    PC_MODULE_LOST = 4,     /* it could not be read: its frames hold file offsets */
    PC_MODULE_FUNCTION = 8, /* of generated code: its path is its symbol */
};

struct pc_spooled_module {
    uint32_t id; /* 0 for a library that is only listed */
    uint16_t flags, build_id_size;
    uint8_t build_id[32];
    int64_t inode, size, mtime_ns;
    int64_t descriptor; /* the collector's, open on a library that has no copy; or 0 */
};

struct pc_spooled_thread {
    uint32_t serial, tid;
    int64_t since_ns;
};

enum pc_notice {
    PC_NOTICE_NO_EVENT,   /* value: an errno, and perhaps a pc_refusal above it */
    PC_NOTICE_NO_TIMER,   /* value: errno */
    PC_NOTICE_NO_SIGNAL,  /* the program has taken every signal that we can use */
    PC_NOTICE_UNSEEN_CPU, /* value: nanoseconds used by threads that ended before they were found */
    PC_NOTICE_NO_PROC,
    PC_NOTICE_DROPPED, /* value: an errno, and a count of samples above it */
    PC_NOTICE_OWN_CPU, /* value: nanoseconds that profcore used in a child, and did not sample */
    PC_NOTICE_SIGNAL_FREE, /* value: that of a NO_EVENT, or 0 if no signal was wanted */
    PC_NOTICE_NO_KERNEL_TICKS,
    PC_NOTICE_RATE_LIMIT,
    PC_NOTICE_RSS,         /* value: the resident set's size at `time_ns` */
    PC_NOTICE_BLOCKS_LOST, /* the value of these three is a count, see heap/sampler.h */
    PC_NOTICE_FREES_LOST,
    PC_NOTICE_FREES_UNSEEN,
    PC_NOTICE_HOOK_REMOVED,
    PC_NOTICE_PYTHON_UNHOOKED,
    PC_NOTICE_LIBRARY_UNHOOKED,
};

enum pc_refusal {
    PC_REFUSAL_UNTRIED = 1, /* the errno is that of the fork in which a filter is tried */
    PC_REFUSAL_FILTER,
    PC_REFUSAL_SHARED_TABLE,
    PC_REFUSAL_THROTTLING,
};

struct pc_spooled_notice {
    int64_t since_ns, time_ns, notice, value;
};
