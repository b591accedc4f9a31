#include "stacks/interleave.h"

#include "capture/arch.h"
#include "cpython/code_cache.h"
#include "cpython/jit_trace.h"
#include "stacks/jit_frames.h"
#include "stacks/mappings.h"
#include "stacks/intern.h"
#include "stacks/unwind_cache.h"

#define NOTES_MAX 8

/* The linker's bounds of the functions marked PC_HIDDEN_HOOK. */
extern const char __start_pc_hidden[] __attribute__((visibility("hidden")));
extern const char __stop_pc_hidden[] __attribute__((visibility("hidden")));

/* Untouched pages cost nothing. */
static uint32_t python_ids[PC_PYTHON_FRAMES_MAX];
static uint32_t mixed[2 * PC_NATIVE_FRAMES_MAX + PC_PYTHON_FRAMES_MAX + NOTES_MAX];

struct mixer {
    const struct pc_python_walk *python;
    size_t python_count, next_python, count;
    int64_t time_ns;
    uint64_t jit_address; /* where CPython's JIT runs the next Python frame, if that is known */
    bool gc_is_shown, has_seen_evaluator, lacks_jit_line;
    enum pc_note no_rule; /* for a frame whose caller cannot be found */
};

/* Finds the id of each Python frame. False when the walk was torn in a way that only the code
 * objects show: there is no code, the instruction is not in it, or a frame overlaps its callee. */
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

static void put(struct mixer *mixer, uint32_t frame) {
    mixed[mixer->count++] = frame;
}

static size_t next_entry(const struct mixer *mixer) {
    size_t i = mixer->next_python;
    while (i < mixer->python_count && mixer->python->frames[i].code)
        i++;
    return i;
}

/* For the innermost frame of an evaluator's call. The JIT leaves its instruction stale. */
static void correct_jit_line(struct mixer *mixer, size_t entry) {
    uint64_t executor = mixer->python->frames[entry].instruction, address = mixer->jit_address;
    mixer->jit_address = 0;
    if (executor == PC_ANY_EXECUTOR && (mixer->has_seen_evaluator || !pc_jit_is_on()))
        executor = 0;
    struct pc_code *code;
    if ((!executor && (!address || pc_jit_updates_before_calls)) || entry == mixer->next_python ||
        !(code = pc_code_at(mixer->python->frames[mixer->next_python].code, mixer->time_ns)))
        return;
    uint32_t line = pc_jit_line(code, executor, address, mixer->time_ns);
    python_ids[mixer->next_python] = pc_python_frame_at_line(code, line);
    if (!line && !mixer->lacks_jit_line)
        put(mixer, pc_note_frame(PC_NOTE_JIT_LINE, 0));
    mixer->lacks_jit_line |= !line;
}

static void put_python_until(struct mixer *mixer, size_t end) {
    size_t entry = mixer->jit_address || !mixer->next_python ? next_entry(mixer) : end;
    if (entry < end)
        correct_jit_line(mixer, entry);
    for (; mixer->next_python < end; mixer->next_python++) {
        const struct pc_python_frame *frame = &mixer->python->frames[mixer->next_python];
        if (frame->address == mixer->python->gc_frame && !mixer->gc_is_shown) {
            put(mixer, pc_note_frame(PC_NOTE_GARBAGE_COLLECTION, 0));
            mixer->gc_is_shown = true;
        }
        if (frame->code && python_ids[mixer->next_python] != PC_FRAME_HIDDEN)
            put(mixer, python_ids[mixer->next_python]);
    }
}

static uint32_t intern_native(const struct pc_native_frame *frame) {
    uint64_t bias = pc_module_of(frame->code) ? frame->code->bias : 0;
    const char *code = (const char *)frame->address;
    return code >= __start_pc_hidden && code < __stop_pc_hidden
               ? PC_FRAME_HIDDEN
               : pc_native_frame(pc_module_id(frame->code), frame->address - bias);
}

static inline void put_native(struct mixer *mixer, const struct pc_native_stack *native, size_t i) {
    if (!native->ids[i])
        native->ids[i] = intern_native(&native->frames[i]);
    if (native->ids[i] != PC_FRAME_HIDDEN)
        put(mixer, native->ids[i]);
}

static bool holds_entry(const struct mixer *mixer, const struct pc_native_frame *frame,
                        size_t entry) {
    if (entry == mixer->python_count)
        return false;
    uint64_t address = mixer->python->frames[entry].address;
    return address >= frame->sp && address < frame->cfa;
}

/* The usual case, in a loop of its own: frames that have their ids, and end below `address`. */
static size_t put_known_below(struct mixer *mixer, const struct pc_native_stack *native, size_t i,
                              uint64_t address) {
    const struct pc_native_frame *frames = native->frames;
    const uint32_t *ids = native->ids;
    size_t count = mixer->count;
    for (size_t last = native->count - 1; i < last && frames[i].cfa <= address; i++) {
        if (!ids[i] || ids[i] == PC_FRAME_HIDDEN)
            break;
        mixed[count++] = ids[i];
    }
    mixer->count = count;
    return i;
}

static size_t skip_jit(struct mixer *mixer, const struct pc_native_stack *native, size_t i,
                       size_t entry) {
    size_t evaluator = pc_jit_evaluator(native, i, mixer->python->frames[entry].address);
    if (evaluator > i)
        mixer->jit_address = native->frames[i].address;
    return evaluator;
}

/* Both lists go from the leaf to the root, so one pass over each pairs them. */
static void interleave(struct mixer *mixer, const struct pc_native_stack *native) {
    size_t entry = next_entry(mixer);
    for (size_t i = 0; i < native->count; i++) {
        bool has_entry = entry < mixer->python_count;
        i = put_known_below(mixer, native, i,
                            has_entry ? mixer->python->frames[entry].address : UINT64_MAX);
        if (has_entry && !pc_module_of(native->frames[i].code))
            i = skip_jit(mixer, native, i, entry);
        const struct pc_native_frame *frame = &native->frames[i];
        if (!holds_entry(mixer, frame, entry)) {
            put_native(mixer, native, i);
            continue;
        }
        if (!pc_module_of(frame->code) || !pc_module_of(frame->code)->is_interpreter) {
            /* A frame pointer led past the evaluator, so frames between the two are missing. */
            put_native(mixer, native, i);
            put(mixer, pc_note_frame(mixer->no_rule, pc_module_id(frame->code)));
        } else {
            mixer->has_seen_evaluator = true;
        }
        for (; holds_entry(mixer, frame, entry); entry = next_entry(mixer))
            put_python_until(mixer, entry + 1);
        if (entry == mixer->python_count && mixer->python->end == PC_PYTHON_TRUNCATED)
            return; /* further evaluators have lost their Python frames */
    }
}

static uint32_t gap_note(const struct mixer *mixer, const struct pc_raw_stack *raw,
                         enum pc_unwind_end end, const struct pc_native_frame *last) {
    if (raw->span.fit == PC_STACK_OUTSIDE)
        return pc_note_frame(PC_NOTE_SP_OUTSIDE, 0);
    switch (end) {
    case PC_UNWIND_TRUNCATED:
        return pc_note_frame(PC_NOTE_TRUNCATED, 0);
    case PC_UNWIND_NO_RULE:
        return pc_note_frame(mixer->no_rule, pc_module_id(last->code));
    case PC_UNWIND_REGISTER:
        return pc_note_frame(PC_NOTE_REGISTER, pc_module_id(last->code));
    default:
        return pc_note_frame(PC_NOTE_BAD_STEP, pc_module_id(last->code));
    }
}

static enum pc_unwind_end put_native_frames(struct mixer *mixer, const struct pc_raw_stack *raw,
                                            bool frame_pointers_only) {
    struct pc_lookup lookup = {raw->time_ns, raw->registers->pc};
    struct pc_unwind_input input = {
        .arch = PC_OWN_ARCH,
        .frame_pointers_only = frame_pointers_only,
        .registers = raw->registers,
        .stack = {raw->span.address, raw->span.size, raw->bytes,
                  raw->span.fit == PC_STACK_TRUNCATED, raw->top_unknown},
        .find_code = pc_mappings_find,
        .modules = &lookup,
    };
    struct pc_native_stack native = pc_unwind_cached(raw->cached, &input);
    if (!native.count) {
        put(mixer, pc_note_frame(PC_NOTE_STALE_COPY, 0));
        return PC_UNWIND_ROOT;
    }
    if (raw->span.fit == PC_STACK_OUTSIDE)
        native.count = 1;
    interleave(mixer, &native);
    bool python_left = next_entry(mixer) < mixer->python_count;
    if (native.end != PC_UNWIND_ROOT || python_left || raw->span.fit == PC_STACK_OUTSIDE)
        put(mixer, gap_note(mixer, raw, native.end, &native.frames[native.count - 1]));
    return native.end;
}

struct pc_mixed_stack pc_interleave(const struct pc_raw_stack *raw, struct pc_settings settings,
                                    bool accept_torn) {
    struct pc_mixed_stack result = {0};
    struct mixer mixer = {.python = &raw->python,
                          .python_count = raw->python.count,
                          .time_ns = raw->time_ns,
                          .no_rule = settings.frame_pointers_only ? PC_NOTE_NO_FRAME_POINTER
                                                                  : PC_NOTE_NO_RULE};
    enum pc_python_end python_end = raw->python.end;
    pc_stacks_trim();
    if (python_end == PC_PYTHON_TORN || !resolve_python(raw, &result.in_coroutine)) {
        result.torn = true;
        if (!accept_torn)
            return result;
        python_end = PC_PYTHON_TORN;
        mixer.python_count = result.in_coroutine = 0;
    }

    if (settings.native && raw->registers)
        result.wants_more_stack =
            put_native_frames(&mixer, raw, settings.frame_pointers_only) == PC_UNWIND_TRUNCATED;
    else if (raw->top_unknown && !raw->registers)
        put(&mixer, pc_note_frame(PC_NOTE_STATE_UNREADABLE, 0));
    put_python_until(&mixer, mixer.python_count);

    if (python_end == PC_PYTHON_TRUNCATED)
        put(&mixer, pc_note_frame(PC_NOTE_TRUNCATED, 0));
    else if (python_end != PC_PYTHON_WHOLE)
        put(&mixer, pc_note_frame(PC_NOTE_PYTHON_UNREADABLE, 0));
    else if (!mixer.count)
        put(&mixer, pc_note_frame(PC_NOTE_NO_PYTHON, 0));
    result.node = pc_stack_of(mixed, mixer.count);
    if (raw->labels_size)
        result.node = pc_stack_node(result.node, pc_labels_frame(raw->labels, raw->labels_size));
    return result;
}
