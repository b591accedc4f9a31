/* Checksummed records, appended to this process's file after its control page.
 * profcore/spool/file.py reads them. Collector only, unless a function says otherwise. */
#pragma once

#include "base/common.h"

enum pc_record_kind {
    PC_RECORD_SAMPLES = 1, /* pc_spooled_sample, many */
    PC_RECORD_NODES,       /* pc_spooled_node, many */
    PC_RECORD_FRAMES,      /* pc_spooled_frame, many */
    PC_RECORD_CODE,        /* pc_spooled_code, a name, a file name */
    PC_RECORD_MODULE,      /* pc_spooled_module, a path */
    PC_RECORD_THREAD,      /* pc_spooled_thread, a name */
    PC_RECORD_NOTICE,      /* pc_spooled_notice */
    PC_RECORD_TASK,        /* a task's number in 64 bits, a name */
    PC_RECORD_BYTECODE,    /* pc_spooled_bytecode, the bytecode as the interpreter has adapted it */
    /* The Python side numbers its own kinds from 16. */
};

enum pc_sample_kind {
    PC_SAMPLE_EVENT,        /* user code; amount: the periods that it stands for */
    PC_SAMPLE_KERNEL,       /* a tick in the kernel; amount: system time; detail: pc_call_digest */
    PC_SAMPLE_TIMER,        /* any tick of a thread that has no event */
    PC_SAMPLE_TIMER_KERNEL, /* the same, in the kernel; detail: pc_call_digest */
    PC_SAMPLE_WAITING,      /* amount: the time waited */
    PC_SAMPLE_GIL,          /* the same; detail: the holder's thread id */
    PC_SAMPLE_BEGIN,        /* the thread's CPU clock when its sampling began */
    PC_SAMPLE_END,          /* and when it ended */
    PC_SAMPLE_MISSED, /* the CPU time up to here could not be sampled; detail: 1 if it blocked the
                         signal */
    PC_SAMPLE_AWAIT,  /* a task waited; amount: for how long */
    PC_SAMPLE_STEP,   /* a task ran; node: the tasks that waited for it */
};

/* Of a wait, `cpu_ns` is the time from which it surely lasted until `time_ns`. The rest of its
 * amount is an estimate, and belongs to that first moment. */
struct pc_spooled_sample {
    int64_t time_ns, cpu_ns, amount;
    uint64_t detail;
    uint64_t task;   /* see asyncio/tasks.h */
    uint32_t node;   /* 0 between windows */
    uint32_t thread; /* a pc_spooled_thread's serial */
    uint16_t kind;
    uint16_t lost, throttled; /* earlier signals whose weight this sample carries */
    uint16_t padding;
};

struct pc_spooled_node {
    uint32_t id, parent, frame;
};

enum pc_frame_kind {
    PC_FRAME_PYTHON, /* owner: a code object; value: a line, or 0 */
    PC_FRAME_NATIVE, /* owner: a module; value: an ELF address. Without an owner, an address. */
    PC_FRAME_NOTE,   /* owner: the module at fault, or 0; value: a pc_note */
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
    PC_MODULE_KEPT = 4, /* its symbols are in the directory of the spool */
    PC_MODULE_LOST = 8, /* it could not be read: its frames hold file offsets */
};

struct pc_spooled_module {
    uint32_t id; /* 0 for a library that is only listed */
    uint16_t flags, build_id_size;
    uint8_t build_id[32];
    int64_t inode, size, mtime_ns;
};

struct pc_spooled_thread {
    uint32_t serial, tid;
    int64_t since_ns;
};

enum pc_notice {
    PC_NOTICE_NO_EVENT,   /* value: errno, and perhaps a pc_refusal */
    PC_NOTICE_NO_TIMER,   /* value: errno */
    PC_NOTICE_NO_SIGNAL,  /* the host has taken every signal that we can use */
    PC_NOTICE_UNSEEN_CPU, /* value: nanoseconds used by threads that ended before they were found */
    PC_NOTICE_NO_PROC,
    PC_NOTICE_DROPPED, /* value: a count of samples above 16 bits of errno, which is 0 at the limit
                        */
    PC_NOTICE_OWN_CPU, /* value: nanoseconds that profcore used in a child, and did not sample */
};

enum pc_refusal {
    PC_REFUSAL_UNTRIED = 1 << 16, /* the errno is that of the fork in which a filter is tried */
    PC_REFUSAL_FILTER = 2 << 16,
    PC_REFUSAL_SHARED_TABLE = 3 << 16,
};

struct pc_spooled_notice {
    int64_t since_ns, time_ns, notice, value;
};

bool pc_spool_open(void);
void pc_spool_close(void);
/* After a close, without losing what waits to be written. */
bool pc_spool_reopen(void);

/* Any thread, but not in a signal handler. */
void pc_spool_add(uint32_t kind, const void *head, size_t head_size, const void *tail,
                  size_t tail_size);
void pc_spool_sample(const struct pc_spooled_sample *sample);
void pc_spool_node(const struct pc_spooled_node *node);
void pc_spool_frame(const struct pc_spooled_frame *frame);
void pc_spool_notice(enum pc_notice notice, int64_t since_ns, int64_t value);

/* Writes what was added. Past `limit` bytes, samples are counted instead. 0 keeps the last one.
 * With `flush`, that count is written at once. */
void pc_spool_write(int64_t limit, bool flush);
/* False once samples are only counted. */
bool pc_spool_has_room(void);

/* cffi: begin */
/* Any thread. Copies the records that a full disk refused, and returns their size.
 * `position` gets the place in the file where they belong. */
size_t pc_spool_unwritten(char *out, size_t capacity, int64_t *position);
/* Any thread. A process that changes its user or root can no longer open its spool, which the
 * collector has open still. While a copy is wanted, each write brings one up to date. */
void pc_spool_want_copy(bool wanted);
size_t pc_spool_copy(char *out, size_t capacity);
/* cffi: end */
