#include "stacks/prologue.h"

#include "os/safe_read.h"
#include "unwind/no_cfi/decode.h"
#include "unwind/rules.h"
#include "unwind/waiting_aarch64.h"

#define FUNCTION_MAX (32 * 1024)
#define PROLOGUE_INSTRUCTIONS_MAX 64
/* What a call with seven or eight arguments pushes. */
#define PUSHED_ARGUMENTS 16
#define RBP 6
#define RSP 7

static uint8_t function_bytes[FUNCTION_MAX];

/* Whether any bytes could align the SP, or move it by a register as alloca does. */
static bool may_resize_frame(const uint8_t *code, size_t size) {
    for (size_t i = 0; i + 2 < size; i++) {
        uint8_t opcode = code[i + 1], operands = code[i + 2];
        bool wide = code[i] == 0x48 || code[i] == 0x4c, to_sp = (operands & 0xc7) == 0xc4;
        bool from_rbp = code[i] == 0x48 && operands == 0xec;
        if (wide && to_sp && (opcode == 0x29 || (opcode == 0x89 && !from_rbp)))
            return true;
        if (wide && (opcode == 0x81 || opcode == 0x83) && operands == 0xe4)
            return true;
    }
    return false;
}

/* How far the SP is below the frame pointer once the prologue is over, or -1. */
static int64_t measure_prologue(struct pc_code_span *function) {
    const struct pc_machine_code code = {.spans = function, .count = 1};
    uint64_t address = function->address;
    int64_t size = -1;
    for (int i = 0; i < PROLOGUE_INSTRUCTIONS_MAX; i++) {
        struct pc_instruction instruction = pc_decode_x86_64(&code, address);
        if (instruction.flow == PC_FLOW_UNKNOWN)
            return -1;
        if (size >= 0 && instruction.flow != PC_FLOW_NEXT)
            break;
        for (size_t n = 0; n < instruction.effect_count; n++) {
            struct pc_effect effect = instruction.effects[n];
            bool from_sp = effect.kind == PC_EFFECT_SET && effect.base == RSP;
            if (from_sp && effect.column == RBP && !effect.offset)
                size = 0;
            else if (from_sp && effect.column == RSP && size >= 0)
                size -= effect.offset;
            else if (effect.kind != PC_EFFECT_STORE && effect.column == RSP && size >= 0)
                return -1;
        }
        address = instruction.next;
    }
    return size;
}

static int64_t frame_size(const struct pc_native_frame *frame) {
    const struct pc_code_range *code = frame->code;
    struct pc_fde fde = {0};
    if (!code || !code->image ||
        !pc_eh_frame_find(&code->image->table, frame->address - code->bias, &fde) ||
        fde.size > FUNCTION_MAX ||
        !pc_safe_read(fde.start + code->bias, function_bytes, fde.size) ||
        may_resize_frame(function_bytes, fde.size))
        return -1;
    return measure_prologue(&(struct pc_code_span){fde.start, fde.size, function_bytes});
}

size_t pc_unwind_waiting(const struct pc_unwind_input *input, struct pc_native_frame *frames,
                         size_t capacity, enum pc_unwind_end *end) {
    if (input->arch == PC_ARCH_AARCH64)
        return pc_unwind_waiting_aarch64(input, pc_safe_read, frames, capacity, end);
    size_t count = pc_unwind(input, frames, capacity, end);
    if (*end != PC_UNWIND_REGISTER)
        return count;
    /* No callee has saved the register, so it still has the value that this frame gave it. */
    struct pc_native_frame stuck = frames[count - 1];
    int64_t size = frame_size(&stuck);
    if (size < 0)
        return count;
    struct pc_registers registers = *input->registers;
    struct pc_unwind_input completed = *input;
    completed.registers = &registers;
    registers.known |= PC_BIT(RBP);
    for (uint64_t pushed = 0; pushed <= PUSHED_ARGUMENTS; pushed += PUSHED_ARGUMENTS) {
        registers.value[RBP] = stuck.sp + (uint64_t)size + pushed;
        size_t further = pc_unwind(&completed, frames, capacity, end);
        /* One more frame that leads nowhere proves nothing. */
        if (*end == PC_UNWIND_ROOT || (*end == PC_UNWIND_TRUNCATED && further != count + 1))
            return further;
    }
    return pc_unwind(input, frames, capacity, end);
}
