#include "capture/stacks.h"

#include "base/fork_reset.h"
#include "capture/arch.h"
#include "capture/labels.h"

#define SPARE_PYTHON_FRAMES 32

struct pc_ring pc_captures;
_Atomic bool pc_captures_native;

struct pc_capture *pc_capture_stacks(const struct pc_slot *slot,
                                     const struct pc_registers *registers, int64_t now,
                                     uint32_t *python_depth, struct pc_stack_delta *delta) {
    uint64_t sp = registers->value[PC_OWN_SP];
    struct pc_stack_range stack = pc_own_stack(sp);
    struct pc_stack_span span = pc_stack_span(stack, sp, PC_RED_ZONE);
    if (!pc_captures_native)
        span.size = 0;
    delta->size = span.size;
    /* Without an event, samples are too rare for a delta to save much. That also spares valgrind,
     * which objects to comparing unset bytes. */
    if (slot && slot->event_ns)
        pc_delta_find(delta, span, now);
    struct pc_found_labels labels = pc_labels_of_own_thread();
    /* The depth is known only after the walk. If the guess was short, the second try fits. */
    for (int attempt = 0; attempt < 2; attempt++) {
        size_t room = *python_depth + SPARE_PYTHON_FRAMES;
        size_t size = room * sizeof(struct pc_python_frame) + delta->size + labels.size;
        struct pc_capture *capture = pc_ring_reserve(&pc_captures, sizeof *capture + size);
        if (!capture)
            return NULL;
        capture->raw = (struct pc_raw_stack){
            .time_ns = now,
            .registers = &capture->registers,
            .span = span,
            .python = {.frames = (struct pc_python_frame *)(capture + 1), .capacity = room}};
        struct pc_python_walk *python = &capture->raw.python;
        pc_python_walk_own(python, sp, span.fit == PC_STACK_OUTSIDE ? 0 : stack.top,
                           slot && slot->may_call);
        *python_depth = (uint32_t)python->count;
        if (python->count > room) {
            pc_ring_abandon(capture);
            continue;
        }
        capture->registers = *registers;
        uint8_t *bytes = (uint8_t *)(python->frames + room);
        capture->raw.bytes = bytes;
        capture->raw.labels = bytes + delta->size;
        if (pc_labels_copy(&labels, bytes + delta->size))
            capture->raw.labels_size = labels.size;
        capture->delta = *delta;
        pc_delta_copy(delta, span, bytes);
        return capture;
    }
    return NULL;
}

PC_RESET_AFTER_FORK(ring) {
    pc_captures.bytes = NULL;
}
