/* Runs a function's call frame instructions up to one address. */
#pragma once

#include "elf/eh_frame.h"
#include "unwind/unwind.h"

/* Where the caller's value of a register is. */
enum pc_place_kind {
    PC_PLACE_UNSTATED, /* the calling convention decides */
    PC_PLACE_UNDEFINED,
    PC_PLACE_SAME,
    PC_PLACE_AT_OFFSET,     /* in memory, at CFA + operand */
    PC_PLACE_IS_OFFSET,     /* it is CFA + operand */
    PC_PLACE_IN_REGISTER,   /* the operand numbers it */
    PC_PLACE_AT_EXPRESSION, /* the operand is the expression's offset in .eh_frame */
    PC_PLACE_IS_EXPRESSION,
};

struct pc_place {
    int32_t operand;
    uint8_t kind;
};

/* The CFA is the caller's stack pointer before its call. */
struct pc_cfi_row {
    struct pc_place cfa; /* IN_REGISTER, to which cfa_offset is added, or IS_EXPRESSION */
    int32_t cfa_offset;
    uint8_t return_column;
    bool signal_frame;
    struct pc_place registers[PC_REGISTER_COUNT];
};

/* False when the instructions are damaged or unknown. */
bool pc_cfi_row(const struct pc_eh_frame *table, const struct pc_fde *fde, uint64_t address,
                struct pc_cfi_row *row);

struct pc_cursor pc_cfi_expression(const struct pc_eh_frame *table, struct pc_place place);
