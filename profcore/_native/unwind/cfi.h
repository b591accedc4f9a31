/* Runs a function's call frame instructions up to one address. For the unwinder. */
#pragma once

#include "elf/eh_frame.h"
#include "unwind/unwind.h"

/* DWARF's register rules: where the caller's value of a register is. */
enum pc_cfi_rule_kind {
    PC_CFI_UNSTATED, /* the calling convention decides */
    PC_CFI_UNDEFINED,
    PC_CFI_SAME_VALUE,
    PC_CFI_OFFSET,     /* in memory, at CFA + operand */
    PC_CFI_VAL_OFFSET, /* it is CFA + operand */
    PC_CFI_REGISTER,   /* the operand numbers it */
    PC_CFI_EXPRESSION, /* the operand is the expression's offset in .eh_frame */
    PC_CFI_VAL_EXPRESSION,
};

struct pc_cfi_rule {
    int32_t operand;
    uint8_t kind;
};

/* One row of the CFI table. The canonical frame address (CFA) is the caller's SP before its
 * call. */
struct pc_cfi_row {
    struct pc_cfi_rule cfa; /* PC_CFI_REGISTER, plus cfa_offset, or PC_CFI_VAL_EXPRESSION */
    int32_t cfa_offset;
    uint8_t return_column;
    bool signal_frame;
    struct pc_cfi_rule registers[PC_REGISTER_COUNT];
};

/* False when the instructions are damaged or unknown. */
bool pc_cfi_row(const struct pc_eh_frame *table, const struct pc_fde *fde, uint64_t address,
                struct pc_cfi_row *row);

struct pc_cursor pc_cfi_expression(const struct pc_eh_frame *table, struct pc_cfi_rule rule);
