#include "stacks/unwind_cache.h"

#include "base/fork_reset.h"
#include "base/sparse.h"
#include "stacks/landmarks.h"
#include "stacks/prologue.h"
#include "unwind/walk.h"

/* The stack is cut into bands of this size, numbered from its top. A walk's first frame in a band,
 * coming from the leaf, is that band's checkpoint. */
#define BAND 4096
#define BANDS (PC_STACK_COPY_MAX / BAND + 1)
#define LIBRARIES_MAX 32
#define FIRST_PAUSE 10000

struct checkpoint {
    size_t depth; /* the frames from here to the root, both included; 0: no checkpoint */
    struct pc_registers registers;
};

struct library {
    const struct pc_code_range *code; /* perhaps freed: only compared */
    uint64_t address, bias;
    uint32_t module_id;
};

/* The mirror of one baseline, and the frames that it last gave. `frames`, `ids` and `bytes` are
 * filled from the end, so the root's side never moves; untouched pages cost nothing.
 *
 * Between two calls, unless `root_sp` is 0:
 * - the bytes in [unchanged_from, root_sp) are those that gave the frames;
 * - a checkpoint of depth d stands for the last d of `frames`;
 * - `libraries` holds the code of every one of those frames. */
struct pc_cached_stack {
    uint64_t top, root_sp;
    uint64_t unchanged_from;
    struct pc_landmark_proof proof; /* that of the last delta */
    uint64_t pause, next_pause;     /* in samples, during which it has no landmarks */
    bool frame_pointers_only;
    size_t library_count;
    struct library libraries[LIBRARIES_MAX];
    struct checkpoint checkpoints[BANDS];
    struct pc_native_frame frames[PC_NATIVE_FRAMES_MAX];
    uint32_t ids[PC_NATIVE_FRAMES_MAX];
    struct pc_landmark_state landmark_states[PC_NATIVE_FRAMES_MAX];
    uint8_t bytes[PC_STACK_COPY_MAX];
};

static struct pc_cached_stack *caches;
static struct pc_native_frame fresh[PC_NATIVE_FRAMES_MAX];
static uint32_t fresh_ids[PC_NATIVE_FRAMES_MAX];

static void invalidate(struct pc_cached_stack *cached) {
    cached->unchanged_from = cached->root_sp = 0;
    cached->library_count = 0;
}

bool pc_unwind_cache_create(void) {
    return caches || (caches = pc_map_sparse(PC_BASELINES_MAX * sizeof *caches));
}

void pc_unwind_cache_apply(struct pc_raw_stack *raw, const struct pc_stack_delta *delta) {
    struct pc_cached_stack *cached = raw->cached = &caches[delta->baseline];
    uint64_t top = raw->span.address + raw->span.size;
    uint8_t *end = cached->bytes + sizeof cached->bytes;
    if (cached->top != top) {
        invalidate(cached);
        cached->pause = 0;
        cached->next_pause = FIRST_PAUSE;
    }
    cached->top = top;
    cached->proof = delta->proof;
    for (size_t distance = 0; distance < raw->span.size; distance += PC_BLOCK) {
        if (!pc_block_changed(delta, distance))
            continue;
        size_t size = PC_MIN(PC_BLOCK, raw->span.size - distance);
        /* Changes above the root do not count: that is thread-local storage, which never rests. */
        uint64_t low = top - distance - size, high = PC_MIN(low + size, cached->root_sp);
        if (low < high && memcmp(end - distance - size, raw->bytes, high - low))
            cached->unchanged_from = PC_MAX(cached->unchanged_from, high);
        memcpy(end - distance - size, raw->bytes, size);
        raw->bytes += size;
    }
    raw->bytes = end - raw->span.size;
}

/* A library may have been unloaded, and another mapped in its place. */
static bool has_same_code(const struct pc_cached_stack *cached,
                          const struct pc_unwind_input *input) {
    for (size_t i = 0; i < cached->library_count; i++) {
        const struct library *library = &cached->libraries[i];
        const struct pc_code_range *code = input->find_code(input->modules, library->address);
        if (code != library->code || code->bias != library->bias ||
            pc_module_id(code) != library->module_id)
            return false;
    }
    return cached->frame_pointers_only == input->frame_pointers_only;
}

static bool same_registers(const struct pc_registers *a, const struct pc_registers *b) {
    for (unsigned column = 0; column < PC_REGISTER_COUNT; column++)
        if (a->known & PC_BIT(column) && a->value[column] != b->value[column])
            return false;
    return a->pc == b->pc && a->known == b->known;
}

static bool add_libraries(struct pc_cached_stack *cached, size_t count) {
    for (const struct pc_native_frame *frame = fresh; frame < fresh + count; frame++) {
        size_t i = 0;
        while (i < cached->library_count && cached->libraries[i].code != frame->code)
            i++;
        if (!frame->code || i == LIBRARIES_MAX)
            return false;
        if (i == cached->library_count)
            cached->libraries[cached->library_count++] = (struct library){
                frame->code, frame->address, frame->code->bias, pc_module_id(frame->code)};
    }
    return true;
}

/* Unwinds into `fresh`, to the end or to a checkpoint that still holds. Returns that one's depth,
 * or 0; its frame is then both the last of `fresh` and the first of the cached rest.
 *
 * The checkpoints on the way are rewritten, and those nearer the root stay. A depth counts from the
 * root, which is not known until the walk ends. So a new checkpoint first holds its distance from
 * the leaf, and the last loop converts it. */
static size_t walk_to_known(struct pc_walk *walk, struct pc_cached_stack *cached) {
    size_t first = (cached->top - walk->stack.address) / BAND, band = first, rest = 0;
    while (band && !rest &&
           pc_walk_past(walk, cached->top - band * BAND, fresh, PC_NATIVE_FRAMES_MAX)) {
        uint64_t sp = pc_walk_sp(walk);
        /* One large frame may span whole bands, which then have no checkpoint. */
        while (--band > (cached->top - sp) / BAND)
            cached->checkpoints[band].depth = 0;
        struct checkpoint *checkpoint = &cached->checkpoints[band];
        /* Only after a step by CFI do the registers alone decide how the walk goes on. */
        bool is_sure = walk->after_call && !walk->unconfirmed && !walk->sp_is_floor;
        if (is_sure && sp >= cached->unchanged_from && sp < cached->root_sp && checkpoint->depth &&
            walk->count + checkpoint->depth <= PC_NATIVE_FRAMES_MAX &&
            same_registers(&walk->registers, &checkpoint->registers))
            rest = checkpoint->depth;
        *checkpoint = (struct checkpoint){is_sure ? walk->count : 0, walk->registers};
        if (!band && !rest)
            pc_walk_past(walk, UINT64_MAX, fresh, PC_NATIVE_FRAMES_MAX);
    }
    /* Checkpoints beyond the new leaf are of frames that have returned, and are cleared. */
    size_t count = rest ? walk->count - 1 + rest : walk->count;
    for (size_t i = rest ? band : 0; i < BANDS; i++) {
        struct checkpoint *checkpoint = &cached->checkpoints[i];
        checkpoint->depth =
            checkpoint->depth && i >= band && i < first ? count + 1 - checkpoint->depth : 0;
    }
    return rest;
}

static struct pc_native_stack all_fresh(size_t count, enum pc_unwind_end end) {
    return (struct pc_native_stack){fresh, memset(fresh_ids, 0, count * sizeof *fresh_ids), count,
                                    end};
}

static struct pc_landmarks *landmarks_of(const struct pc_cached_stack *cached) {
    return pc_landmarks_of((int)(cached - caches));
}

static struct pc_native_stack unwind_onto(struct pc_cached_stack *cached,
                                          const struct pc_unwind_input *input) {
    if (!has_same_code(cached, input))
        invalidate(cached);
    cached->frame_pointers_only = input->frame_pointers_only;
    struct pc_walk walk;
    size_t rest = pc_walk_begin(&walk, input, fresh) ? walk_to_known(&walk, cached) : 0;
    if (!rest) {
        invalidate(cached);
        if (walk.end != PC_UNWIND_ROOT)
            return all_fresh(walk.count, walk.end);
        cached->root_sp = fresh[walk.count - 1].sp;
    }
    size_t added = rest ? walk.count - 1 : walk.count, start = PC_NATIVE_FRAMES_MAX - rest - added;
    memcpy(cached->frames + start, fresh, added * sizeof *fresh);
    memset(cached->ids + start, 0, added * sizeof *cached->ids);
    cached->unchanged_from = input->stack.address;
    if (!cached->pause)
        pc_landmarks_update(landmarks_of(cached), &input->stack, cached->frames + start,
                            cached->landmark_states + start, added, added + rest);
    if (!add_libraries(cached, added))
        invalidate(cached);
    return (struct pc_native_stack){cached->frames + start, cached->ids + start, added + rest,
                                    PC_UNWIND_ROOT};
}

/* Whether the walk took nothing from the blocks that were not compared but their landmarks. */
static bool is_proved(const struct pc_cached_stack *cached, const struct pc_native_stack *stack) {
    const struct pc_landmarks *list = landmarks_of(cached);
    struct pc_landmark_proof proof = cached->proof;
    if (!proof.count)
        return true;
    if (stack->end != PC_UNWIND_ROOT)
        return stack->frames[stack->count - 1].sp < cached->top - proof.distance;
    return list->count >= proof.count && list->marks[proof.count - 1].checksum == proof.checksum;
}

/* What has misled the handler once may do so again, so the pauses grow. */
static struct pc_native_stack unwind_proved(struct pc_cached_stack *cached,
                                            const struct pc_unwind_input *input) {
    if (cached->pause && !--cached->pause)
        invalidate(cached); /* The list is made anew, from the root. */
    struct pc_native_stack stack = unwind_onto(cached, input);
    if (!is_proved(cached, &stack)) {
        if (!cached->pause)
            cached->next_pause = 2 * (cached->pause = cached->next_pause);
        stack.count = landmarks_of(cached)->count = 0;
    }
    return stack;
}

struct pc_native_stack pc_unwind_cached(struct pc_cached_stack *cached,
                                        const struct pc_unwind_input *input) {
    if (cached)
        return unwind_proved(cached, input);
    enum pc_unwind_end end;
    size_t count = input->stack.top_unknown
                       ? pc_unwind_waiting(input, fresh, PC_NATIVE_FRAMES_MAX, &end)
                       : pc_unwind(input, fresh, PC_NATIVE_FRAMES_MAX, &end);
    return all_fresh(count, end);
}

void pc_unwind_cache_clear(void) {
    for (int i = 0; caches && i < PC_BASELINES_MAX; i++)
        if (caches[i].top)
            invalidate(&caches[i]);
}

PC_RESET_AFTER_FORK(unwind_cache) {
    caches = NULL;
}
