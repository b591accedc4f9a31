#include "unwind/unwind.h"

#include "unwind/corrections.h"
#include "unwind/expression.h"
#include "unwind/walk.h"

/* Loads a saved register into `caller`, where it still has the callee's value. */
static void restore(const struct pc_walk *walk, struct pc_registers *caller, unsigned column,
                    uint64_t slot) {
    uint64_t sp = pc_walk_sp(walk);
    /* A rule may outlast the epilogue that pops its register. Its slot is then below the SP, where
     * the signal may have overwritten it, and the register already has the caller's value. */
    if (slot < sp && !walk->after_call && sp - slot > walk->abi->red_zone)
        return;
    if ((slot >= sp || !walk->after_call) &&
        pc_stack_word(&walk->stack, slot, &caller->value[column]))
        caller->known |= PC_BIT(column);
    else
        caller->known &= ~(uint64_t)PC_BIT(column);
}

/* Ends a step, once the saved registers are back. Only those in `kept` stay known. */
static inline bool enter_caller(struct pc_walk *walk, uint64_t sp, unsigned return_column,
                                uint32_t kept) {
    struct pc_registers *registers = &walk->registers;
    /* Only a function that has called nothing can do without stack. */
    if (sp < pc_walk_sp(walk) + walk->after_call)
        return pc_walk_stop(walk, PC_UNWIND_BAD_STEP);
    if (!pc_stack_holds(&walk->stack, sp, 0))
        return pc_walk_stop(walk, pc_stack_miss(&walk->stack, sp));
    if (!(registers->known & PC_BIT(return_column)))
        return pc_walk_stop(walk, PC_UNWIND_REGISTER);
    registers->pc = registers->value[return_column] & walk->abi->address_mask;
    registers->value[walk->abi->sp] = sp;
    registers->known = (registers->known & kept) | PC_BIT(walk->abi->sp);
    walk->after_call = true;
    walk->unconfirmed = walk->sp_is_floor = false;
    return true;
}

/* After a frame record of aarch64, only the next record tells where the frame is. */
static bool find_cfa_by_record(struct pc_walk *walk, const struct pc_rule *rule, uint64_t *cfa) {
    int64_t offset;
    if (!pc_rule_offset(rule, walk->abi->fp, &offset) ||
        !pc_register_value(&walk->registers, walk->abi->fp, cfa))
        return pc_walk_stop(walk, PC_UNWIND_REGISTER);
    if (!pc_stack_holds(&walk->stack, *cfa, 16))
        return pc_walk_stop(walk, pc_stack_miss(&walk->stack, *cfa));
    if (*cfa - (uint64_t)offset - (uint64_t)rule->cfa_offset != pc_walk_sp(walk) &&
        pc_record_may_be_inherited(walk, *cfa))
        return pc_walk_stop(walk, PC_UNWIND_REGISTER);
    *cfa -= (uint64_t)offset;
    return *cfa - (uint64_t)rule->cfa_offset >= pc_walk_sp(walk) ||
           pc_walk_stop(walk, PC_UNWIND_BAD_STEP);
}

static inline bool step_by_offsets(struct pc_walk *walk, const struct pc_rule *rule) {
    struct pc_registers *registers = &walk->registers;
    uint64_t cfa;
    if (!pc_register_value(registers, rule->cfa_register, &cfa))
        return pc_walk_stop(walk, PC_UNWIND_REGISTER);
    cfa += (uint64_t)rule->cfa_offset;
    struct pc_rule copy;
    if (walk->sp_is_floor && rule->cfa_register == walk->abi->sp) {
        copy = *rule; /* the search below looks up other rules */
        rule = &copy;
        if (!find_cfa_by_record(walk, rule, &cfa))
            return false;
    }
    uint64_t lowest = cfa + (uint64_t)rule->lowest;
    if (rule->saved_count && lowest >= pc_walk_sp(walk) &&
        pc_stack_holds(&walk->stack, lowest, (uint64_t)-rule->lowest)) {
        const uint8_t *top = walk->stack.bytes + (cfa - walk->stack.address);
        for (size_t i = 0, count = rule->saved_count; i < count; i++)
            memcpy(&registers->value[rule->columns[i]], top + rule->offsets[i], sizeof(uint64_t));
        registers->known |= rule->saved;
    } else {
        for (size_t i = 0; i < rule->saved_count; i++)
            restore(walk, registers, rule->columns[i], cfa + (uint64_t)rule->offsets[i]);
    }
    return enter_caller(walk, cfa, walk->abi->return_column, walk->abi->preserved & ~rule->lost);
}

bool pc_step_by_offsets(struct pc_walk *walk, const struct pc_rule *rule) {
    return step_by_offsets(walk, rule);
}

static bool evaluate(struct pc_walk *walk, struct pc_cfi_rule rule, const uint64_t *cfa,
                     uint64_t *result) {
    struct pc_registers visible = walk->registers;
    if (walk->input->arch == PC_ARCH_X86_64) { /* the rule for PLT stubs reads rip */
        visible.value[walk->abi->return_column] = visible.pc;
        visible.known |= PC_BIT(walk->abi->return_column);
    }
    struct pc_cursor program = pc_cfi_expression(&walk->code->image->table, rule);
    return pc_evaluate(program, &visible, &walk->stack, cfa, result, &walk->end);
}

static void recover(struct pc_walk *walk, const struct pc_cfi_row *row, unsigned column,
                    uint64_t cfa, struct pc_registers *caller) {
    struct pc_cfi_rule rule = row->registers[column];
    uint64_t value = cfa + (uint64_t)rule.operand;
    bool known = rule.kind != PC_CFI_UNDEFINED;
    if (rule.kind == PC_CFI_UNSTATED || rule.kind == PC_CFI_SAME_VALUE)
        return;
    if (rule.kind == PC_CFI_REGISTER)
        known = pc_register_value(&walk->registers, (uint64_t)rule.operand, &value);
    else if (rule.kind == PC_CFI_EXPRESSION || rule.kind == PC_CFI_VAL_EXPRESSION)
        known = evaluate(walk, rule, &cfa, &value);
    if (known && (rule.kind == PC_CFI_OFFSET || rule.kind == PC_CFI_EXPRESSION)) {
        restore(walk, caller, column, value);
        return;
    }
    caller->value[column] = value;
    caller->known = (caller->known & ~(uint64_t)PC_BIT(column)) | (known ? PC_BIT(column) : 0);
}

/* With a realigned stack, GCC describes saved registers by the frame pointer, and goes on doing
 * so after it has popped them and the frame pointer too. */
static bool has_left_realigned_frame(const struct pc_walk *walk, const struct pc_cfi_row *row,
                                     uint64_t cfa) {
    uint64_t fp;
    return !walk->after_call && !row->signal_frame &&
           row->registers[walk->abi->fp].kind == PC_CFI_EXPRESSION &&
           pc_register_value(&walk->registers, walk->abi->fp, &fp) &&
           (fp < pc_walk_sp(walk) || fp >= cfa);
}

/* libffi's call on aarch64 keeps its frame record in its caller's frame, so it may take no stack.
 * The frame pointer then moves toward the root in place of the SP. */
static bool has_record_in_callers_frame(const struct pc_walk *walk, const struct pc_cfi_row *row,
                                        const struct pc_registers *caller, uint64_t cfa) {
    uint64_t fp;
    return pc_row_is_frame_record(row, walk->abi) && row->cfa_offset == 0 &&
           pc_register_value(caller, walk->abi->fp, &fp) && fp > cfa;
}

static bool step_by_row(struct pc_walk *walk, const struct pc_cfi_row *row) {
    uint64_t cfa;
    if (walk->sp_is_floor)
        return pc_walk_stop(walk, PC_UNWIND_REGISTER);
    if (row->cfa.kind == PC_CFI_VAL_EXPRESSION) {
        if (!evaluate(walk, row->cfa, NULL, &cfa))
            return false;
    } else if (pc_register_value(&walk->registers, (uint64_t)row->cfa.operand, &cfa)) {
        cfa += (uint64_t)row->cfa_offset;
    } else {
        return pc_walk_stop(walk, PC_UNWIND_REGISTER);
    }
    struct pc_registers caller = walk->registers;
    uint32_t kept = walk->abi->preserved;
    bool popped = has_left_realigned_frame(walk, row, cfa);
    for (unsigned column = 0; column < PC_REGISTER_COUNT; column++) {
        if (!popped || row->registers[column].kind != PC_CFI_EXPRESSION)
            recover(walk, row, column, cfa, &caller);
        if (row->registers[column].kind != PC_CFI_UNSTATED && column != row->return_column)
            kept |= PC_BIT(column);
    }
    /* longjmp and its kin state the caller's SP apart from the CFA. */
    if (row->registers[walk->abi->sp].kind > PC_CFI_SAME_VALUE &&
        !pc_register_value(&caller, walk->abi->sp, &cfa))
        return pc_walk_stop(walk, PC_UNWIND_REGISTER);
    caller.value[walk->abi->sp] = pc_walk_sp(walk);
    walk->registers = caller;
    walk->after_call |= row->signal_frame; /* a signal frame always takes up stack */
    walk->after_call &= !has_record_in_callers_frame(walk, row, &caller, cfa);
    if (!enter_caller(walk, cfa, row->return_column, kept))
        return false;
    walk->after_call = !row->signal_frame;
    return true;
}

static bool step_by_general_rule(struct pc_walk *walk, uint64_t address) {
    const struct pc_cfi_row *row = pc_row_at(walk->code->image, address);
    if (!row)
        return pc_walk_stop(walk, PC_UNWIND_NO_RULE);
    /* The table of aarch64's vDSO, if any, skips the function that the signal stopped. */
    if (row->signal_frame && walk->input->arch == PC_ARCH_AARCH64)
        return pc_at_signal_return(walk) ? pc_step_out_of_signal(walk)
                                         : pc_walk_stop(walk, PC_UNWIND_BAD_STEP);
    if (walk->input->frame_pointers_only && walk->after_call && !row->signal_frame)
        return pc_step_without_tables(walk, NULL);
    struct pc_cfi_row corrected;
    return step_by_row(walk, pc_corrected_row(walk, address, row, &corrected));
}

static inline bool step(struct pc_walk *walk) {
    const struct pc_code_range *code = walk->code;
    if (!code)
        return pc_walk_stop(walk, PC_UNWIND_NO_RULE);
    if (!code->image)
        return pc_step_without_tables(walk, NULL);
    uint64_t address = walk->registers.pc - walk->after_call - code->bias;
    const struct pc_rule *rule = pc_rule_at(code->image, address, walk->after_call);
    if (rule->kind == PC_RULE_OFFSETS) {
        /* Even code with frame pointers has none in prologues, epilogues and small leaves. */
        if (walk->input->frame_pointers_only && walk->after_call &&
            !pc_keeps_frame_record(walk, rule))
            return pc_walk_stop(walk, PC_UNWIND_NO_RULE);
        return step_by_offsets(walk, rule);
    }
    if (rule->kind == PC_RULE_GENERAL)
        return step_by_general_rule(walk, address);
    if (rule->kind == PC_RULE_ROOT)
        return pc_walk_stop(walk, pc_check_root(walk));
    if (rule->kind == PC_RULE_DAMAGED)
        return pc_walk_stop(walk, PC_UNWIND_NO_RULE);
    return pc_step_without_tables(walk, rule);
}

static inline bool covers(const struct pc_code_range *code, uint64_t address) {
    return code && address >= code->start && address < code->end;
}

/* Stacks mostly go back and forth between two libraries, so `other` remembers the second. */
static inline bool enter_code(struct pc_walk *walk, const struct pc_code_range **other) {
    uint64_t address = walk->registers.pc - walk->after_call;
    if (covers(walk->code, address))
        return true;
    const struct pc_code_range *code = *other;
    if (!covers(code, address))
        code = walk->input->find_code(walk->input->modules, address);
    if (!code && walk->after_call) { /* a signal trampoline can start its mapping */
        code = walk->input->find_code(walk->input->modules, address + 1);
        walk->after_call = false;
        if (code && !(walk->code = code, pc_at_signal_return(walk)))
            code = NULL;
    }
    *other = walk->code;
    walk->code = code;
    return code || pc_walk_stop(walk, PC_UNWIND_BAD_STEP);
}

bool pc_walk_begin(struct pc_walk *walk, const struct pc_unwind_input *input,
                   struct pc_native_frame *frames) {
    *walk = (struct pc_walk){
        .input = input,
        .abi = pc_abi_of(input->arch),
        .stack = input->stack,
        .registers = *input->registers,
        .code = input->find_code(input->modules, input->registers->pc),
        .count = 1,
        .confirmed = 1,
    };
    if (input->arch == PC_ARCH_X86_64) /* that column is no register there */
        walk->registers.known &= PC_BIT(walk->abi->return_column) - 1;
    frames[0] = (struct pc_native_frame){walk->registers.pc, pc_walk_sp(walk), 0, walk->code};
    return walk->registers.known & PC_BIT(walk->abi->sp) || pc_walk_stop(walk, PC_UNWIND_REGISTER);
}

bool pc_walk_past(struct pc_walk *walk, uint64_t address, struct pc_native_frame *frames,
                  size_t capacity) {
    const struct pc_code_range *other = NULL;
    while (step(walk) && enter_code(walk, &other)) {
        uint64_t sp = pc_walk_sp(walk);
        frames[walk->count - 1].cfa = sp;
        if (walk->count == capacity)
            return pc_walk_stop(walk, PC_UNWIND_TRUNCATED);
        frames[walk->count++] =
            (struct pc_native_frame){walk->registers.pc - walk->after_call, sp, 0, walk->code};
        walk->confirmed = walk->count - walk->unconfirmed;
        if (sp > address)
            return true;
    }
    /* A frame that was found without tables, and that leads nowhere, was never there. */
    if (walk->end == PC_UNWIND_BAD_STEP && walk->confirmed < walk->count) {
        walk->count = walk->confirmed;
        frames[walk->count - 1].cfa = 0;
        walk->end = PC_UNWIND_NO_RULE;
    }
    return false;
}

size_t pc_unwind(const struct pc_unwind_input *input, struct pc_native_frame *frames,
                 size_t capacity, enum pc_unwind_end *end) {
    struct pc_walk walk;
    if (pc_walk_begin(&walk, input, frames))
        pc_walk_past(&walk, UINT64_MAX, frames, capacity);
    *end = walk.end;
    return walk.count;
}
