/* What one instruction does to control flow, the stack and the integer registers. For the
 * unwinder. */
#pragma once

#include "unwind/no_cfi/machine_code.h"

enum pc_flow {
    PC_FLOW_UNKNOWN, /* a trap, a computed jump, or no instruction at all */
    PC_FLOW_NEXT,
    PC_FLOW_CALL,
    PC_FLOW_JUMP,
    PC_FLOW_BRANCH,
    PC_FLOW_LEAVE, /* a return, or a jump to another function */
};

enum pc_effect_kind {
    PC_EFFECT_SET,     /* column = base + offset */
    PC_EFFECT_LOAD,    /* column = memory[base + offset] */
    PC_EFFECT_STORE,   /* memory[base + offset] = column */
    PC_EFFECT_CLOBBER, /* column = anything */
};

/* As a column it stands for a constant, and as a base for an address that is not followed. */
#define PC_NO_COLUMN 0xff

struct pc_effect {
    uint8_t kind, column, base;
    int64_t offset;
};

struct pc_instruction {
    enum pc_flow flow;
    bool is_computed_jump;
    uint64_t next, target;
    size_t effect_count;
    struct pc_effect effects[3];
};

struct pc_instruction pc_decode_x86_64(const struct pc_machine_code *code, uint64_t address);
struct pc_instruction pc_decode_aarch64(const struct pc_machine_code *code, uint64_t address);

static inline void pc_add_effect(struct pc_instruction *instruction, enum pc_effect_kind kind,
                                 unsigned column, unsigned base, int64_t offset) {
    instruction->effects[instruction->effect_count++] =
        (struct pc_effect){(uint8_t)kind, (uint8_t)column, (uint8_t)base, offset};
}

static inline void pc_add_clobber(struct pc_instruction *instruction, unsigned column) {
    pc_add_effect(instruction, PC_EFFECT_CLOBBER, column, PC_NO_COLUMN, 0);
}
