#include "cpython/layout.h"

#include "capture/python_frames.h"

#include <pthread.h>

#include "capture/own_state.h"
#include "cpython/code_cache.h"
#include "cpython/interpreter.h"
#include "os/safe_read.h"

/* Compiled coroutines, such as Cython's, stand in the chain of running generators too. */
#define GENERATOR_LOOKAHEAD 8
#define CHUNKS_MAX 4096

static _Atomic uint64_t gc_state, gc_frame;

struct walker {
    struct pc_python_walk *out;
    const PyThreadState *state; /* the real one, or a copy */
    uint64_t state_address;
    bool own;             /* the thread's own structures are mapped, and cannot change under us */
    bool must_reach_base; /* it runs, and a generator that has yielded ends the chain early */
    bool (*read)(uint64_t address, void *out, size_t size); /* for all else; may be NULL */
    struct pc_page_cache *pages;                            /* in its place, for another thread */
    uint64_t stack_low, stack_top;
    /* Thread-owned frames lie in chunks, at falling addresses. The next is in [floor, ceiling). */
    uint64_t floor, ceiling, older_chunk;
    uint64_t running_generator; /* the _PyErr_StackItem of the next one */
    uint64_t executor;          /* for the first entry */
};

void pc_python_set_gc_frame(uint64_t thread_state, uint64_t frame) {
    gc_frame = frame;
    gc_state = thread_state;
}

static const void *view(const struct walker *walker, uint64_t address, size_t size, bool mapped,
                        void *scratch) {
    if (address % sizeof(void *))
        return NULL;
    if (mapped && walker->own)
        return (const void *)address;
    if (walker->pages)
        return pc_page_cache_read(walker->pages, address, scratch, size) ? scratch : NULL;
    return walker->read && walker->read(address, scratch, size) ? scratch : NULL;
}

static bool within(uint64_t address, size_t size, uint64_t low, uint64_t high) {
    return address >= low && address < high && size <= high - address;
}

static bool on_c_stack(const struct walker *walker, uint64_t address, size_t size) {
    return within(address, size, walker->stack_low, walker->stack_top);
}

/* `top` is 0 for an older chunk, which stores its own. */
static bool enter_chunk(struct walker *walker, uint64_t address, uint64_t top) {
    _PyStackChunk scratch;
    const _PyStackChunk *chunk = view(walker, address, sizeof scratch, true, &scratch);
    if (!chunk)
        return false;
    uint64_t end = address + chunk->size;
    walker->floor = address + offsetof(_PyStackChunk, data);
    if (!top)
        top = walker->floor + chunk->top * sizeof(PyObject *);
    /* The chunk and its top change in separate stores. */
    walker->ceiling = top >= walker->floor && top <= end ? top : end;
    walker->older_chunk = (uint64_t)chunk->previous;
    return true;
}

static bool in_older_chunk(struct walker *walker, uint64_t frame) {
    struct walker trial = *walker;
    for (int i = 0; i < CHUNKS_MAX && trial.older_chunk; i++) {
        if (!enter_chunk(&trial, trial.older_chunk, 0))
            break;
        if (within(frame, PC_FRAME_HEADER_SIZE, trial.floor, trial.ceiling)) {
            *walker = trial;
            return true;
        }
    }
    return false;
}

/* A running generator links its exception state into the thread's, which proves that it lives. */
static bool in_running_generator(struct walker *walker, uint64_t frame) {
    uint64_t wanted = frame - PC_GENERATOR_FRAME_OFFSET + offsetof(PyGenObject, gi_exc_state);
    const _PyErr_StackItem *item = (const _PyErr_StackItem *)walker->running_generator;
    for (int i = 0; walker->own && item && i < GENERATOR_LOOKAHEAD; i++) {
        if ((uint64_t)item == wanted) {
            walker->running_generator = (uint64_t)item->previous_item;
            return true;
        }
        item = item->previous_item;
    }
    return false;
}

/* NULL when no live frame can be at `address`. A live one lies in a data-stack chunk below the last
 * one found, on the C stack, or in a running generator, and its owner field must agree with that
 * place. Each such step moves toward the root, so a stale pointer cannot lead in a circle. */
static const _PyInterpreterFrame *view_frame(struct walker *walker, uint64_t address,
                                             _PyInterpreterFrame *scratch) {
    const size_t size = PC_FRAME_HEADER_SIZE;
    bool in_chunk = within(address, size, walker->floor, walker->ceiling);
    bool on_stack = !in_chunk && on_c_stack(walker, address, size);
    bool in_generator = !in_chunk && !on_stack && in_running_generator(walker, address);
    if (!in_chunk && !on_stack && !in_generator)
        in_chunk = in_older_chunk(walker, address);
    const _PyInterpreterFrame *frame =
        view(walker, address, size, in_chunk || on_stack || in_generator, scratch);
    if (!frame)
        return NULL;
    if (in_chunk) {
        walker->ceiling = address;
        return frame->owner == FRAME_OWNED_BY_THREAD ? frame : NULL;
    }
#ifdef PC_ENTRY_OWNER
    if (frame->owner == PC_ENTRY_OWNER) {
        if (on_stack)
            walker->stack_low = address + size;
        return on_stack || !walker->stack_top ? frame : NULL;
    }
#endif
    return !on_stack && frame->owner == FRAME_OWNED_BY_GENERATOR ? frame : NULL;
}

static bool add(struct walker *walker, struct pc_python_frame frame) {
    struct pc_python_walk *out = walker->out;
    if (out->count == PC_PYTHON_FRAMES_MAX) {
        out->end = PC_PYTHON_TRUNCATED;
        return false;
    }
    if (out->count < out->capacity)
        out->frames[out->count] = frame;
    out->count++;
    return true;
}

static bool add_entry(struct walker *walker, uint64_t address) {
    uint64_t executor = walker->executor;
    walker->executor = 0;
    return add(walker, (struct pc_python_frame){.instruction = executor, .address = address});
}

static bool add_frame(struct walker *walker, uint64_t address, const _PyInterpreterFrame *frame) {
    uint64_t code = pc_frame_code(frame);
    pc_code_mark(code);
    return code && add(walker, (struct pc_python_frame){code, pc_frame_instruction(frame), address,
                                                        frame->owner == FRAME_OWNED_BY_GENERATOR});
}

#if !PC_PYTHON_SINCE(13)
static uint64_t root_cframe(const struct walker *walker) {
    return walker->state_address + offsetof(PyThreadState, root_cframe);
}

static bool read_cframe(const struct walker *walker, uint64_t address, _PyCFrame *out) {
    bool on_stack = on_c_stack(walker, address, sizeof *out);
    const _PyCFrame *cframe = &walker->state->root_cframe;
    if (address != root_cframe(walker))
        cframe = on_stack || !walker->stack_top ? view(walker, address, sizeof *out, on_stack, out)
                                                : NULL;
    if (cframe)
        *out = *cframe;
    return cframe;
}
#endif

#if PC_PYTHON_SINCE(12)
static bool walk_chain(struct walker *walker) {
#if PC_PYTHON_SINCE(13)
    uint64_t address = (uint64_t)walker->state->current_frame;
#else
    /* A _PyCFrame is published before it is filled in. So the first entry frame must lead to the
     * current frame of the _PyCFrame before it. */
    _PyCFrame cframe, caller;
    if (!read_cframe(walker, (uint64_t)walker->state->cframe, &cframe))
        return false;
    uint64_t address = (uint64_t)cframe.current_frame;
    bool check_caller = (uint64_t)walker->state->cframe != root_cframe(walker);
    if (check_caller && !read_cframe(walker, (uint64_t)cframe.previous, &caller))
        return false;
    if (check_caller && !address)
        return !caller.current_frame;
#endif
    bool after_entry = true;
    while (address && address != pc_base_frame(walker->state)) {
        _PyInterpreterFrame scratch;
        const _PyInterpreterFrame *frame = view_frame(walker, address, &scratch);
        if (!frame)
            return false;
        after_entry = frame->owner == PC_ENTRY_OWNER;
        if (!(after_entry ? add_entry(walker, address) : add_frame(walker, address, frame)))
            return false;
#if !PC_PYTHON_SINCE(13)
        if (after_entry && check_caller && frame->previous != caller.current_frame)
            return false;
        check_caller &= !after_entry;
#endif
        address = (uint64_t)frame->previous;
    }
    return after_entry;
}
#else
/* Adds the frames from `address` up to, and without, `stop`. */
static bool walk_one_evaluator(struct walker *walker, uint64_t address, uint64_t stop) {
    while (address != stop) {
        _PyInterpreterFrame scratch;
        const _PyInterpreterFrame *frame = address ? view_frame(walker, address, &scratch) : NULL;
        if (!frame || !add_frame(walker, address, frame))
            return false;
        address = (uint64_t)frame->previous;
        /* A new frame is published before its `previous` is set, and the stale one may skip a
         * running generator. Only a generator's flag can be left over from an earlier entry. */
        if (frame->owner == FRAME_OWNED_BY_THREAD && frame->is_entry != (address == stop))
            return false;
    }
    return true;
}

static bool walk_chain(struct walker *walker) {
    uint64_t address = (uint64_t)walker->state->cframe;
    _PyCFrame cframe, caller;
    if (!read_cframe(walker, address, &cframe))
        return false;
    while (address != root_cframe(walker)) {
        walker->stack_low = address + sizeof cframe;
        if (!read_cframe(walker, (uint64_t)cframe.previous, &caller) ||
            !walk_one_evaluator(walker, (uint64_t)cframe.current_frame,
                                (uint64_t)caller.current_frame) ||
            ((cframe.current_frame || caller.current_frame) && !add_entry(walker, address)))
            return false;
        /* An empty cframe is greenlet's, at the root. Anywhere else it could start a loop. */
        if (!cframe.current_frame)
            return !caller.current_frame && (uint64_t)cframe.previous == root_cframe(walker);
        address = (uint64_t)cframe.previous;
        cframe = caller;
    }
    return walk_one_evaluator(walker, (uint64_t)cframe.current_frame, 0);
}
#endif

static void begin(struct pc_python_walk *out) {
    out->count = 0;
    out->gc_frame = 0;
    out->end = pc_python_is_readable ? PC_PYTHON_WHOLE : PC_PYTHON_UNREADABLE;
}

/* As one function, the walker stays in registers. */
__attribute__((flatten)) static void walk(struct walker state) {
    struct walker *walker = &state;
    struct pc_python_walk *out = walker->out;
    uint64_t chunk = (uint64_t)walker->state->datastack_chunk;
    walker->running_generator = (uint64_t)walker->state->exc_info;
    if (gc_state == walker->state_address)
        out->gc_frame = gc_frame;
    bool whole = (!chunk || enter_chunk(walker, chunk, (uint64_t)walker->state->datastack_top)) &&
                 walk_chain(walker);
    if (walker->must_reach_base) /* The oldest chunk leaves its first word unused. */
        whole &= !walker->older_chunk && walker->ceiling <= walker->floor + sizeof(PyObject *);
    if (!whole && out->end != PC_PYTHON_TRUNCATED) {
        out->end = PC_PYTHON_TORN;
        out->count = 0;
    }
}

void pc_python_walk_own(struct pc_python_walk *out, uint64_t stack_low, uint64_t stack_top,
                        bool may_call) {
    begin(out);
    const PyThreadState *state = pc_python_is_readable ? pc_own_state() : NULL;
    if (!state)
        return;
    /* A state that another thread made may be freed by that thread, too. */
    walk((struct walker){.out = out,
                         .state = state,
                         .state_address = (uint64_t)state,
                         .own = state->thread_id == (unsigned long)pthread_self(),
                         .executor = pc_executor(state),
                         .read = may_call ? pc_read_in_handler : NULL,
                         .stack_low = stack_low,
                         .stack_top = stack_top});
}

static bool has_frames_in_chunk(const PyThreadState *state) {
    uint64_t base = (uint64_t)state->datastack_chunk + offsetof(_PyStackChunk, data);
    return (uint64_t)state->datastack_top != base + sizeof(PyObject *);
}

void pc_python_walk_other(struct pc_python_walk *out, uint64_t thread_state, bool is_running) {
    static struct pc_page_cache pages;
    PyThreadState state;
    begin(out);
    pc_page_cache_clear(&pages, pc_safe_read);
    if (!pc_python_is_readable || !thread_state ||
        !pc_safe_read(thread_state, &state, sizeof state))
        return;
    uint64_t executor = is_running ? pc_executor(&state) : 0;
    /* The top has moved by the time that the frames are read. */
    is_running &= has_frames_in_chunk(&state);
    if (is_running)
        state.datastack_top = (PyObject **)UINTPTR_MAX;
    walk((struct walker){.out = out,
                         .state = &state,
                         .state_address = thread_state,
                         .must_reach_base = is_running,
                         .executor = executor,
                         .pages = &pages});
}

void pc_python_walk_caller(struct pc_python_walk *out, uint64_t thread_state, int tid,
                           struct pc_walk_room *room) {
    _Static_assert(sizeof(PyThreadState) <= sizeof room->state, "the copy must fit");
    PyThreadState *state = (PyThreadState *)room->state;
    begin(out);
    pc_page_cache_clear(&room->pages, pc_read_in_handler);
    if (!pc_python_is_readable || !pc_read_in_handler(thread_state, state, sizeof *state) ||
        (tid && state->native_thread_id != (unsigned long)tid))
        return;
    walk((struct walker){.out = out,
                         .state = state,
                         .state_address = thread_state,
                         .must_reach_base = has_frames_in_chunk(state),
                         .pages = &room->pages});
    PyObject **top;
    uint64_t address = thread_state + offsetof(PyThreadState, datastack_top);
    if (!pc_read_in_handler(address, &top, sizeof top) || top != state->datastack_top)
        *out = (struct pc_python_walk){out->frames, out->capacity, .end = PC_PYTHON_TORN};
}
