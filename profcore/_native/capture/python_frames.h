/* A checked walk along a thread's Python frames. The thread may be in the middle of a
 * push or a pop, so no pointer is trusted. The walk reads no code object: cpython/code_cache.h
 * does. */
#pragma once

#include "base/common.h"

#define PC_PYTHON_FRAMES_MAX 16384

/* With `code` 0 it is a mark: the address that one call of the evaluator keeps on the C stack.
 * The frames since the previous mark run in that call. */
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
    uint64_t collecting_frame; /* the frame that set off a garbage collection, or 0 */
};

/* Signal-safe. The calling thread's frames. [stack_low, stack_top) is its live C stack, if known.
 * Without `may_call`, a frame that is not provably mapped tears the walk. */
void pc_python_walk_own(struct pc_python_walk *walk, uint64_t stack_low, uint64_t stack_top,
                        bool may_call);
/* Collector only. The frames of another thread, which the caller must prove did not run. */
void pc_python_walk_other(struct pc_python_walk *walk, uint64_t thread_state);

/* With the GIL. `thread_state` 0: no collection runs. */
void pc_python_note_collection(uint64_t thread_state, uint64_t frame);
