#include "stacks/landmarks.h"

#include "base/table.h"
#include "capture/arch.h"
#include "unwind/rules.h"

static bool add(struct pc_landmarks *list, const struct pc_stack_copy *stack, uint64_t address,
                struct pc_landmark_state *state) {
    uint64_t value;
    if (state->count == PC_LANDMARKS_MAX || !pc_stack_word(stack, address, &value))
        return false;
    struct pc_landmark *mark = &list->marks[state->count++];
    uint32_t distance = (uint32_t)(stack->address + stack->size - address);
    uint32_t before = mark == list->marks ? 0 : mark[-1].checksum;
    atomic_store_explicit(&mark->value, value, memory_order_release);
    atomic_store_explicit(&mark->distance, distance, memory_order_release);
    atomic_store_explicit(&mark->checksum, (uint32_t)pc_hash(value + before, distance),
                          memory_order_release);
    return true;
}

/* False for a frame whose caller depends on more than its SP, the frame pointer and saved words. */
static bool add_frame(struct pc_landmarks *list, const struct pc_stack_copy *stack,
                      const struct pc_native_frame *frame, struct pc_landmark_state *state) {
    const struct pc_abi *abi = pc_abi_of(PC_OWN_ARCH);
    const struct pc_code_range *code = frame->code;
    if (!code || !code->image)
        return false;
    const struct pc_rule *rule = pc_rule_at(code->image, frame->address - code->bias, true);
    int64_t offset;
    if (rule->kind != PC_RULE_OFFSETS ||
        (rule->cfa_register != abi->sp && rule->cfa_register != abi->fp) ||
        !pc_rule_offset(rule, abi->return_column, &offset) ||
        !add(list, stack, frame->cfa + (uint64_t)offset, state))
        return false;
    bool saves_fp = pc_rule_offset(rule, abi->fp, &offset);
    if (saves_fp && state->needs_fp && !add(list, stack, frame->cfa + (uint64_t)offset, state))
        return false;
    state->needs_fp = (state->needs_fp && !saves_fp) || rule->cfa_register == abi->fp;
    return true;
}

void pc_landmarks_update(struct pc_landmarks *list, const struct pc_stack_copy *stack,
                         const struct pc_native_frame *frames, struct pc_landmark_state *states,
                         size_t added, size_t count) {
    if (added == count)
        states[--added] = (struct pc_landmark_state){0};
    struct pc_landmark_state state = states[added];
    list->version++;
    while (added-- > 1) { /* The leaf may be in the middle of saving anything. */
        state.has_ended = state.has_ended || !add_frame(list, stack, &frames[added], &state);
        states[added] = state;
    }
    list->count = state.count;
    list->version++;
}
