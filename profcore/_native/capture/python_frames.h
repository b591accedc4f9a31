/* A checked walk along a thread's Python frames. The thread may be in the middle of a push or a
 * pop, so no pointer is trusted, and a chain that makes no sense is reported as torn. The walk
 * reads no code object: cpython/code_cache.h does that later. */
#pragma once

#include "os/page_cache.h"

#define PC_PYTHON_FRAMES_MAX 16384

/* With `code` 0 it is an entry: an address on the C stack that belongs to one call of the
 * evaluator. The frames between the previous entry and this one run in that call. In a running
 * thread's first entry, `instruction` is the executor of CPython's JIT, if any. */
struct pc_python_frame {
    uint64_t code, instruction, address;
    bool in_generator;
};

enum pc_python_end {
    PC_PYTHON_WHOLE,
    PC_PYTHON_TRUNCATED,
    PC_PYTHON_TORN,       /* the chain made no sense at this instant */
    PC_PYTHON_UNREADABLE, /* this interpreter's layout is not the one that we were built for */
};

struct pc_python_walk {
    struct pc_python_frame *frames; /* innermost first */
    size_t capacity;
    size_t count; /* may exceed the capacity: then walk again with more room */
    enum pc_python_end end;
    uint64_t gc_frame; /* the frame that set off a garbage collection, or 0 */
};

/* For copies that are too large for the stack of a signal handler. */
struct pc_walk_room {
    struct pc_page_cache pages;
    max_align_t state[64];
};

/* Signal-safe. The calling thread's frames. [stack_low, stack_top) is its live C stack, if known.
 * `may_call` allows process_vm_readv; without it, a frame that is not provably mapped tears the
 * walk. */
void pc_python_walk_own(struct pc_python_walk *walk, uint64_t stack_low, uint64_t stack_top,
                        bool may_call);
/* Collector only. The frames of another thread. The caller must prove that it did not run or, if it
 * `is_running`, confirm the frames by another walk. */
void pc_python_walk_other(struct pc_python_walk *walk, uint64_t thread_state, bool is_running);
/* Signal-safe. The frames of a thread that is in a native call; one that calls or returns meanwhile
 * tears the walk. It finds none if `tid` is given and the state has passed to another thread. */
void pc_python_walk_caller(struct pc_python_walk *walk, uint64_t thread_state, int tid,
                           struct pc_walk_room *room);

/* With the GIL. Tells which frame set off the garbage collection that runs now; 0 at its end. */
void pc_python_set_gc_frame(uint64_t thread_state, uint64_t frame);
