#include "unwind/cfi.h"

enum {
    CFA_NOP = 0x00,
    CFA_SET_LOC,
    CFA_ADVANCE_LOC1,
    CFA_ADVANCE_LOC2,
    CFA_ADVANCE_LOC4,
    CFA_OFFSET_EXTENDED,
    CFA_RESTORE_EXTENDED,
    CFA_UNDEFINED,
    CFA_SAME_VALUE,
    CFA_REGISTER,
    CFA_REMEMBER_STATE,
    CFA_RESTORE_STATE,
    CFA_DEF_CFA,
    CFA_DEF_CFA_REGISTER,
    CFA_DEF_CFA_OFFSET,
    CFA_DEF_CFA_EXPRESSION,
    CFA_EXPRESSION,
    CFA_OFFSET_EXTENDED_SF,
    CFA_DEF_CFA_SF,
    CFA_DEF_CFA_OFFSET_SF,
    CFA_VAL_OFFSET,
    CFA_VAL_OFFSET_SF,
    CFA_VAL_EXPRESSION,
    CFA_NEGATE_RA_STATE_WITH_PC = 0x2c,
    CFA_NEGATE_RA_STATE,
    CFA_GNU_ARGS_SIZE,
    CFA_GNU_NEGATIVE_OFFSET_EXTENDED,
    /* These three hold an operand in their low bits. */
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
    CFA_OPERAND_BITS = 0x3f,
};

#define REMEMBERED_MAX 8

struct machine {
    const struct pc_eh_frame *table;
    const struct pc_cie *cie;
    struct pc_cursor program;
    uint64_t location;
    struct pc_cfi_row row, initial, remembered[REMEMBERED_MAX];
    size_t depth;
};

static int32_t narrow(struct machine *machine, uint64_t number) {
    if (pc_extend_sign(number, 32) != number)
        machine->program.failed = true;
    return (int32_t)number;
}

/* Vector registers are left out: no rule for a return address depends on them. */
static void set_rule(struct machine *machine, uint64_t column, uint8_t kind, uint64_t operand) {
    if (column < PC_REGISTER_COUNT)
        machine->row.registers[column] = (struct pc_cfi_rule){narrow(machine, operand), kind};
}

static void restore_rule(struct machine *machine, uint64_t column) {
    if (column < PC_REGISTER_COUNT)
        machine->row.registers[column] = machine->initial.registers[column];
}

static uint64_t take_offset(struct machine *machine, bool is_signed) {
    return pc_take_leb(&machine->program, is_signed) * machine->cie->data_unit;
}

static uint64_t take_expression(struct machine *machine) {
    uint64_t offset = (uint64_t)(machine->program.at - machine->table->bytes);
    pc_take_block(&machine->program, pc_take_uleb(&machine->program));
    return offset;
}

static void take_cfa_register(struct machine *machine) {
    int32_t column = narrow(machine, pc_take_uleb(&machine->program));
    machine->row.cfa = (struct pc_cfi_rule){column, PC_CFI_REGISTER};
}

/* The instructions whose first operand is a register. */
static bool run_register_instruction(struct machine *machine, uint8_t opcode) {
    uint64_t column = pc_take_uleb(&machine->program);
    switch (opcode) {
    case CFA_OFFSET_EXTENDED:
    case CFA_OFFSET_EXTENDED_SF:
        set_rule(machine, column, PC_CFI_OFFSET,
                 take_offset(machine, opcode == CFA_OFFSET_EXTENDED_SF));
        return true;
    case CFA_GNU_NEGATIVE_OFFSET_EXTENDED:
        set_rule(machine, column, PC_CFI_OFFSET, -take_offset(machine, false));
        return true;
    case CFA_VAL_OFFSET:
    case CFA_VAL_OFFSET_SF:
        set_rule(machine, column, PC_CFI_VAL_OFFSET,
                 take_offset(machine, opcode == CFA_VAL_OFFSET_SF));
        return true;
    case CFA_RESTORE_EXTENDED:
        restore_rule(machine, column);
        return true;
    case CFA_UNDEFINED:
        set_rule(machine, column, PC_CFI_UNDEFINED, 0);
        return true;
    case CFA_SAME_VALUE:
        set_rule(machine, column, PC_CFI_SAME_VALUE, 0);
        return true;
    case CFA_REGISTER:
        set_rule(machine, column, PC_CFI_REGISTER, pc_take_uleb(&machine->program));
        return true;
    case CFA_EXPRESSION:
        set_rule(machine, column, PC_CFI_EXPRESSION, take_expression(machine));
        return true;
    case CFA_VAL_EXPRESSION:
        set_rule(machine, column, PC_CFI_VAL_EXPRESSION, take_expression(machine));
        return true;
    default:
        return false;
    }
}

static bool run_instruction(struct machine *machine) {
    struct pc_cursor *program = &machine->program;
    struct pc_cfi_row *row = &machine->row;
    uint8_t opcode = (uint8_t)pc_take_unsigned(program, 1);
    uint8_t operand = opcode & CFA_OPERAND_BITS;
    switch (opcode > CFA_OPERAND_BITS ? opcode - operand : opcode) {
    case CFA_ADVANCE_LOC:
        machine->location += operand * machine->cie->code_unit;
        return true;
    case CFA_ADVANCE_LOC1:
    case CFA_ADVANCE_LOC2:
    case CFA_ADVANCE_LOC4:
        machine->location +=
            pc_take_unsigned(program, 1u << (opcode - CFA_ADVANCE_LOC1)) * machine->cie->code_unit;
        return true;
    case CFA_SET_LOC:
        machine->location =
            pc_eh_frame_pointer(machine->table, program, machine->cie->pointer_encoding);
        return true;
    case CFA_OFFSET:
        set_rule(machine, operand, PC_CFI_OFFSET, take_offset(machine, false));
        return true;
    case CFA_RESTORE:
        restore_rule(machine, operand);
        return true;
    case CFA_REMEMBER_STATE:
        if (machine->depth == REMEMBERED_MAX)
            return false;
        machine->remembered[machine->depth++] = *row;
        return true;
    case CFA_RESTORE_STATE:
        if (machine->depth == 0)
            return false;
        *row = machine->remembered[--machine->depth];
        return true;
    case CFA_DEF_CFA:
        take_cfa_register(machine);
        row->cfa_offset = narrow(machine, pc_take_uleb(program));
        return true;
    case CFA_DEF_CFA_SF:
        take_cfa_register(machine);
        row->cfa_offset = narrow(machine, take_offset(machine, true));
        return true;
    case CFA_DEF_CFA_REGISTER:
        take_cfa_register(machine);
        return true;
    case CFA_DEF_CFA_OFFSET:
        row->cfa_offset = narrow(machine, pc_take_uleb(program));
        return true;
    case CFA_DEF_CFA_OFFSET_SF:
        row->cfa_offset = narrow(machine, take_offset(machine, true));
        return true;
    case CFA_DEF_CFA_EXPRESSION:
        row->cfa = (struct pc_cfi_rule){(int32_t)take_expression(machine), PC_CFI_VAL_EXPRESSION};
        return true;
    case CFA_GNU_ARGS_SIZE:
        pc_take_uleb(program);
        return true;
    /* Every return address is stripped of its signature, so that state needs no tracking. */
    case CFA_NEGATE_RA_STATE:
    case CFA_NEGATE_RA_STATE_WITH_PC:
    case CFA_NOP:
        return true;
    default:
        return run_register_instruction(machine, opcode);
    }
}

static bool run_program(struct machine *machine, struct pc_cursor program, uint64_t address) {
    machine->program = program;
    while (pc_cursor_left(&machine->program) > 0 && machine->location <= address)
        if (!run_instruction(machine) || machine->program.failed)
            return false;
    return true;
}

bool pc_cfi_row(const struct pc_eh_frame *table, const struct pc_fde *fde, uint64_t address,
                struct pc_cfi_row *row) {
    if (fde->cie.return_column >= PC_REGISTER_COUNT)
        return false;
    struct machine machine = {
        .table = table,
        .cie = &fde->cie,
        .location = fde->start,
        .row = {.return_column = fde->cie.return_column, .signal_frame = fde->cie.signal_frame},
    };
    if (!run_program(&machine, fde->cie.program, address))
        return false;
    machine.initial = machine.row;
    if (!run_program(&machine, fde->program, address))
        return false;
    *row = machine.row;
    return row->cfa.kind != PC_CFI_UNSTATED;
}

struct pc_cursor pc_cfi_expression(const struct pc_eh_frame *table, struct pc_cfi_rule rule) {
    struct pc_cursor rest = {table->bytes, table->bytes + table->size, false};
    pc_take_block(&rest, (uint64_t)rule.operand);
    return pc_take_block(&rest, pc_take_uleb(&rest));
}
