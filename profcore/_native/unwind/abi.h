/* The calling conventions, and checked access to a stopped thread's state. For the unwinder. */
#pragma once

#include <string.h>

#include "unwind/unwind.h"

#define PC_BIT(column) (UINT32_C(1) << (column))

/* Registers go by their DWARF numbers. */
struct pc_abi {
    uint8_t sp, fp, return_column;
    uint8_t red_zone;      /* bytes below SP that a signal leaves alone */
    uint32_t preserved;    /* the registers that a call leaves unchanged */
    uint64_t address_mask; /* takes the signature off a return address */
};

/* Constant once the library is loaded. */
extern struct pc_abi pc_aarch64_abi;

static inline const struct pc_abi *pc_abi_of(enum pc_arch arch) {
    static const struct pc_abi x86_64 = {7, 6, 16, 128, 0x0000f048, UINT64_MAX};
    return arch == PC_ARCH_X86_64 ? &x86_64 : &pc_aarch64_abi;
}

static inline bool pc_register_value(const struct pc_registers *registers, uint64_t column,
                                     uint64_t *value) {
    if (column >= PC_REGISTER_COUNT || !(registers->known & PC_BIT(column)))
        return false;
    *value = registers->value[column];
    return true;
}

static inline bool pc_stack_holds(const struct pc_stack_copy *stack, uint64_t address,
                                  uint64_t size) {
    return size <= stack->size && address - stack->address <= stack->size - size;
}

static inline bool pc_stack_word(const struct pc_stack_copy *stack, uint64_t address,
                                 uint64_t *word) {
    if (!pc_stack_holds(stack, address, sizeof *word))
        return false;
    memcpy(word, stack->bytes + (address - stack->address), sizeof *word);
    return true;
}

/* Why unwinding ends when it needs the word at `address`, which is not in the copy. */
static inline enum pc_unwind_end pc_stack_miss(const struct pc_stack_copy *stack,
                                               uint64_t address) {
    return stack->truncated && address >= stack->address ? PC_UNWIND_TRUNCATED : PC_UNWIND_BAD_STEP;
}
