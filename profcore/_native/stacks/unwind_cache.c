#include "stacks/unwind_cache.h"

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/sparse.h"
#include "stacks/prologue.h"
#include "unwind/walk.h"

/* A walk pauses at the first frame in each stretch of this many bytes, counted from the top. */
#define STRETCH 4096
#define STRETCHES (PC_STACK_COPY_MAX / STRETCH + 1)
#define LIBRARIES_MAX 32

struct pause {
    size_t depth; /* the frames from here to the root; 0 when no walk may resume here */
    struct pc_registers registers;
};

struct library {
    const struct pc_code_range *code; /* perhaps freed: only compared */
    uint64_t address, bias;
    uint32_t module_id;
};

/* One thread's last stack. The root ends each array, and untouched pages cost nothing. */
struct pc_trunk {
    uint64_t top, root_sp;
    uint64_t unchanged; /* from here to the root, the bytes are those that gave the frames */
    bool frame_pointers_only;
    size_t library_count;
    struct library libraries[LIBRARIES_MAX];
    struct pause pauses[STRETCHES];
    struct pc_native_frame frames[PC_NATIVE_FRAMES_MAX];
    uint32_t ids[PC_NATIVE_FRAMES_MAX];
    uint8_t bytes[PC_STACK_COPY_MAX];
};

static struct pc_trunk *trunks;
static struct pc_native_frame fresh[PC_NATIVE_FRAMES_MAX];
static uint32_t fresh_ids[PC_NATIVE_FRAMES_MAX];

static void empty(struct pc_trunk *trunk) {
    trunk->unchanged = trunk->root_sp = 0;
    trunk->library_count = 0;
}

bool pc_trunks_create(void) {
    return trunks || (trunks = pc_map_sparse(PC_SHADOWS_MAX * sizeof *trunks));
}

void pc_trunk_receive(struct pc_raw_stack *raw, const struct pc_changes *changes) {
    struct pc_trunk *trunk = raw->trunk = &trunks[changes->shadow];
    uint64_t top = raw->span.address + raw->span.size;
    uint8_t *end = trunk->bytes + sizeof trunk->bytes;
    if (trunk->top != top)
        empty(trunk);
    trunk->top = top;
    for (size_t distance = 0; distance < raw->span.size; distance += PC_BLOCK) {
        if (!pc_block_changed(changes, distance))
            continue;
        size_t size = PC_MIN(PC_BLOCK, raw->span.size - distance);
        /* Above the root lies the thread's local storage, which changes all the time. */
        uint64_t low = top - distance - size, high = PC_MIN(low + size, trunk->root_sp);
        if (low < high && memcmp(end - distance - size, raw->bytes, high - low))
            trunk->unchanged = PC_MAX(trunk->unchanged, high);
        memcpy(end - distance - size, raw->bytes, size);
        raw->bytes += size;
    }
    raw->bytes = end - raw->span.size;
}

static bool has_same_code(const struct pc_trunk *trunk, const struct pc_unwind_input *input) {
    for (size_t i = 0; i < trunk->library_count; i++) {
        const struct library *library = &trunk->libraries[i];
        const struct pc_code_range *code = input->find_code(input->modules, library->address);
        if (code != library->code || code->bias != library->bias ||
            pc_module_id(code) != library->module_id)
            return false;
    }
    return trunk->frame_pointers_only == input->frame_pointers_only;
}

static bool same_registers(const struct pc_registers *a, const struct pc_registers *b) {
    for (unsigned column = 0; column < PC_REGISTER_COUNT; column++)
        if (a->known & PC_BIT(column) && a->value[column] != b->value[column])
            return false;
    return a->pc == b->pc && a->known == b->known;
}

static bool note_libraries(struct pc_trunk *trunk, size_t count) {
    for (const struct pc_native_frame *frame = fresh; frame < fresh + count; frame++) {
        size_t i = 0;
        while (i < trunk->library_count && trunk->libraries[i].code != frame->code)
            i++;
        if (!frame->code || i == LIBRARIES_MAX)
            return false;
        if (i == trunk->library_count)
            trunk->libraries[trunk->library_count++] = (struct library){
                frame->code, frame->address, frame->code->bias, pc_module_id(frame->code)};
    }
    return true;
}

/* Walks to the end, or until the trunk has the rest. Returns the number of frames in that rest. */
static size_t walk_to_known(struct pc_walk *walk, struct pc_trunk *trunk) {
    size_t first = (trunk->top - walk->stack.address) / STRETCH, stretch = first, rest = 0;
    while (stretch && !rest &&
           pc_walk_past(walk, trunk->top - stretch * STRETCH, fresh, PC_NATIVE_FRAMES_MAX)) {
        uint64_t sp = pc_walk_sp(walk);
        while (--stretch > (trunk->top - sp) / STRETCH)
            trunk->pauses[stretch].depth = 0;
        struct pause *pause = &trunk->pauses[stretch];
        bool is_sure = walk->after_call && !walk->unconfirmed && !walk->sp_is_floor;
        if (is_sure && sp >= trunk->unchanged && sp < trunk->root_sp && pause->depth &&
            walk->count + pause->depth <= PC_NATIVE_FRAMES_MAX &&
            same_registers(&walk->registers, &pause->registers))
            rest = pause->depth;
        *pause = (struct pause){is_sure ? walk->count : 0, walk->registers};
        if (!stretch && !rest)
            pc_walk_past(walk, UINT64_MAX, fresh, PC_NATIVE_FRAMES_MAX);
    }
    /* Only now is the root known, from which depths count. */
    size_t count = rest ? walk->count - 1 + rest : walk->count;
    for (size_t i = rest ? stretch : 0; i < STRETCHES; i++) {
        struct pause *pause = &trunk->pauses[i];
        pause->depth = pause->depth && i >= stretch && i < first ? count + 1 - pause->depth : 0;
    }
    return rest;
}

static struct pc_native_stack all_fresh(size_t count, enum pc_unwind_end end) {
    return (struct pc_native_stack){fresh, memset(fresh_ids, 0, count * sizeof *fresh_ids), count,
                                    end};
}

static struct pc_native_stack unwind_onto(struct pc_trunk *trunk,
                                          const struct pc_unwind_input *input) {
    if (!has_same_code(trunk, input))
        empty(trunk);
    trunk->frame_pointers_only = input->frame_pointers_only;
    struct pc_walk walk;
    size_t rest = pc_walk_begin(&walk, input, fresh) ? walk_to_known(&walk, trunk) : 0;
    if (!rest) {
        empty(trunk);
        if (walk.end != PC_UNWIND_ROOT)
            return all_fresh(walk.count, walk.end);
        trunk->root_sp = fresh[walk.count - 1].sp;
    }
    size_t added = rest ? walk.count - 1 : walk.count, start = PC_NATIVE_FRAMES_MAX - rest - added;
    memcpy(trunk->frames + start, fresh, added * sizeof *fresh);
    memset(trunk->ids + start, 0, added * sizeof *trunk->ids);
    trunk->unchanged = input->stack.address;
    if (!note_libraries(trunk, added))
        empty(trunk);
    return (struct pc_native_stack){trunk->frames + start, trunk->ids + start, added + rest,
                                    PC_UNWIND_ROOT};
}

struct pc_native_stack pc_trunk_unwind(struct pc_trunk *trunk,
                                       const struct pc_unwind_input *input) {
    if (trunk)
        return unwind_onto(trunk, input);
    enum pc_unwind_end end;
    size_t count = input->stack.top_unknown
                       ? pc_unwind_waiting(input, fresh, PC_NATIVE_FRAMES_MAX, &end)
                       : pc_unwind(input, fresh, PC_NATIVE_FRAMES_MAX, &end);
    return all_fresh(count, end);
}

void pc_trunks_clear(void) {
    for (int i = 0; trunks && i < PC_SHADOWS_MAX; i++)
        if (trunks[i].top)
            empty(&trunks[i]);
}

PC_RESET_AFTER_FORK(trunks) {
    trunks = NULL;
}
