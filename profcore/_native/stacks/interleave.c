#include "stacks/interleave.h"

#include "capture/arch.h"
#include "cpython/code_cache.h"
#include "stacks/mappings.h"
#include "stacks/intern.h"
#include "stacks/unwind_cache.h"

#define NOTES_MAX 8

/* The linker's bounds of the functions marked PC_HIDDEN_HOOK. */
extern const char __start_pc_hidden[] __attribute__((visibility("hidden")));
extern const char __stop_pc_hidden[] __attribute__((visibility("hidden")));

/* Untouched pages cost nothing. */
static uint32_t python_ids[PC_PYTHON_FRAMES_MAX];
static uint32_t woven[2 * PC_NATIVE_FRAMES_MAX + PC_PYTHON_FRAMES_MAX + NOTES_MAX];

struct loom {
    const struct pc_python_walk *python;
    size_t python_count, next_python, count;
    bool collection_marked;
    enum pc_note no_rule; /* for a frame whose caller cannot be found */
};

/* Finds the number of each Python frame. False when the frames cannot have stood together. */
static bool resolve_python(const struct pc_raw_stack *raw, bool *in_coroutine) {
    const struct pc_python_frame *frames = raw->python.frames, *last = NULL;
    struct pc_code *code = NULL;
    uint64_t callee = 0;
    for (size_t i = 0; i < raw->python.count; i++) {
        const struct pc_python_frame *frame = &frames[i];
        if (!frame->code)
            continue;
        bool same_code = last && last->code == frame->code;
        if (!same_code && !(code = pc_code_at(frame->code, raw->time_ns)))
            return false;
        if (same_code && last->instruction == frame->instruction &&
            last->in_generator == frame->in_generator)
            python_ids[i] = python_ids[last - frames];
        else if (!(python_ids[i] = pc_python_frame(code, frame->instruction, frame->in_generator)))
            return false;
        last = frame;
        if (frame->in_generator) {
            *in_coroutine |= code->is_coroutine;
            continue;
        }
        if (callee > frame->address && callee - frame->address < code->frame_size)
            return false;
        callee = frame->address;
    }
    return true;
}

static void put(struct loom *loom, uint32_t frame) {
    woven[loom->count++] = frame;
}

static void put_python_until(struct loom *loom, size_t end) {
    for (; loom->next_python < end; loom->next_python++) {
        const struct pc_python_frame *frame = &loom->python->frames[loom->next_python];
        if (frame->address == loom->python->collecting_frame && !loom->collection_marked) {
            put(loom, pc_note_frame(PC_NOTE_GARBAGE_COLLECTION, 0));
            loom->collection_marked = true;
        }
        if (frame->code && python_ids[loom->next_python] != PC_FRAME_HIDDEN)
            put(loom, python_ids[loom->next_python]);
    }
}

static size_t next_mark(const struct loom *loom) {
    size_t i = loom->next_python;
    while (i < loom->python_count && loom->python->frames[i].code)
        i++;
    return i;
}

static uint32_t number_native(const struct pc_native_frame *frame) {
    uint64_t bias = pc_module_of(frame->code) ? frame->code->bias : 0;
    const char *code = (const char *)frame->address;
    return code >= __start_pc_hidden && code < __stop_pc_hidden
               ? PC_FRAME_HIDDEN
               : pc_native_frame(pc_module_id(frame->code), frame->address - bias);
}

static inline void put_native(struct loom *loom, const struct pc_native_stack *native, size_t i) {
    if (!native->ids[i])
        native->ids[i] = number_native(&native->frames[i]);
    if (native->ids[i] != PC_FRAME_HIDDEN)
        put(loom, native->ids[i]);
}

static bool owns_mark(const struct loom *loom, const struct pc_native_frame *frame, size_t mark) {
    if (mark == loom->python_count)
        return false;
    uint64_t address = loom->python->frames[mark].address;
    return address >= frame->sp && address < frame->cfa;
}

/* The evaluator's frame, known by its mark, gives way to the Python frames that it runs. */
static void interleave(struct loom *loom, const struct pc_native_stack *native) {
    size_t mark = next_mark(loom);
    for (size_t i = 0; i < native->count; i++) {
        const struct pc_native_frame *frame = &native->frames[i];
        if (!owns_mark(loom, frame, mark)) {
            put_native(loom, native, i);
            continue;
        }
        if (!pc_module_of(frame->code) || !pc_module_of(frame->code)->is_interpreter) {
            /* A frame pointer led past the evaluator, so frames between the two are missing. */
            put_native(loom, native, i);
            put(loom, pc_note_frame(loom->no_rule, pc_module_id(frame->code)));
        }
        for (; owns_mark(loom, frame, mark); mark = next_mark(loom))
            put_python_until(loom, mark + 1);
        if (mark == loom->python_count && loom->python->end == PC_PYTHON_TRUNCATED)
            return; /* further evaluators have lost their Python frames */
    }
}

static uint32_t gap_note(const struct loom *loom, const struct pc_raw_stack *raw,
                         enum pc_unwind_end end, const struct pc_native_frame *last) {
    if (raw->span.fit == PC_STACK_OUTSIDE)
        return pc_note_frame(PC_NOTE_SP_OUTSIDE, 0);
    switch (end) {
    case PC_UNWIND_TRUNCATED:
        return pc_note_frame(PC_NOTE_TRUNCATED, 0);
    case PC_UNWIND_NO_RULE:
        return pc_note_frame(loom->no_rule, pc_module_id(last->code));
    case PC_UNWIND_REGISTER:
        return pc_note_frame(PC_NOTE_REGISTER, pc_module_id(last->code));
    default:
        return pc_note_frame(PC_NOTE_BAD_STEP, pc_module_id(last->code));
    }
}

static enum pc_unwind_end weave_native(struct loom *loom, const struct pc_raw_stack *raw,
                                       bool frame_pointers_only) {
    struct pc_lookup lookup = {raw->time_ns, raw->registers->pc};
    struct pc_unwind_input input = {
        .arch = PC_HOST_ARCH,
        .frame_pointers_only = frame_pointers_only,
        .registers = raw->registers,
        .stack = {raw->span.address, raw->span.size, raw->bytes,
                  raw->span.fit == PC_STACK_TRUNCATED, raw->top_unknown},
        .find_code = pc_mappings_find,
        .modules = &lookup,
    };
    struct pc_native_stack native = pc_trunk_unwind(raw->trunk, &input);
    if (raw->span.fit == PC_STACK_OUTSIDE)
        native.count = 1;
    interleave(loom, &native);
    bool python_left = next_mark(loom) < loom->python_count;
    if (native.end != PC_UNWIND_ROOT || python_left || raw->span.fit == PC_STACK_OUTSIDE)
        put(loom, gap_note(loom, raw, native.end, &native.frames[native.count - 1]));
    return native.end;
}

struct pc_woven pc_weave(const struct pc_raw_stack *raw, struct pc_settings settings,
                         bool accept_torn) {
    struct pc_woven result = {0};
    struct loom loom = {.python = &raw->python,
                        .python_count = raw->python.count,
                        .no_rule = settings.frame_pointers_only ? PC_NOTE_NO_FRAME_POINTER
                                                                : PC_NOTE_NO_RULE};
    enum pc_python_end python_end = raw->python.end;
    pc_stacks_trim();
    if (python_end == PC_PYTHON_TORN || !resolve_python(raw, &result.in_coroutine)) {
        result.torn = true;
        if (!accept_torn)
            return result;
        python_end = PC_PYTHON_TORN;
        loom.python_count = result.in_coroutine = 0;
    }

    if (settings.native && raw->registers)
        result.wants_more_stack =
            weave_native(&loom, raw, settings.frame_pointers_only) == PC_UNWIND_TRUNCATED;
    else if (raw->top_unknown && !raw->registers)
        put(&loom, pc_note_frame(PC_NOTE_STATE_UNREADABLE, 0));
    put_python_until(&loom, loom.python_count);

    if (python_end == PC_PYTHON_TRUNCATED)
        put(&loom, pc_note_frame(PC_NOTE_TRUNCATED, 0));
    else if (python_end != PC_PYTHON_WHOLE)
        put(&loom, pc_note_frame(PC_NOTE_PYTHON_UNREADABLE, 0));
    else if (!loom.count)
        put(&loom, pc_note_frame(PC_NOTE_NO_PYTHON, 0));
    result.node = pc_stack_of(woven, loom.count);
    return result;
}
