/* Steps through code that has no CFI: by a signal frame, by the function's instructions, or by a
 * frame record, which is the saved frame pointer and return address. Any of those can mislead, so
 * each is checked, and the walk stops rather than guess. */
#include "unwind/walk.h"

/* How far above SP a stack is searched for evidence. */
#define ROOT_SEARCH_BYTES 256
#define RECORD_SEARCH_BYTES 8192
/* An entry point makes its first call within this many bytes. */
#define ENTRY_CODE_BYTES 128
#define FIRST_PAGE_END 4096

/* The kernel's signal frames, as distances from SP in the trampoline. */
#define X86_64_SAVED_REGISTERS 40
#define AARCH64_SAVED_REGISTERS 312
#define AARCH64_VECTOR_STATE 592
#define AARCH64_VECTOR_STATE_HEADER UINT64_C(0x0000021046508001)

#define MATCHES(code, address, text)                                                               \
    ((code)->image && pc_machine_code_matches(&(code)->image->machine_code,                        \
                                              (address) - (code)->bias, text, sizeof(text) - 1))

static bool same_words(const struct pc_stack_copy *stack, uint64_t first, uint64_t second) {
    uint64_t a = 0, b = 0;
    return pc_stack_word(stack, first, &a) && pc_stack_word(stack, second, &b) && a == b;
}

bool pc_at_signal_return(const struct pc_walk *walk) {
    uint64_t pc = walk->registers.pc, sp = pc_walk_sp(walk), header, fp;
    if (walk->input->arch == PC_ARCH_X86_64) {
#define RT_SIGRETURN "\x48\xc7\xc0\x0f\0\0\0\x0f\x05" /* mov $15, %rax; syscall */
        return MATCHES(walk->code, pc, RT_SIGRETURN) ||
               (!walk->after_call && MATCHES(walk->code, pc - 7, RT_SIGRETURN));
    }
    /* The frame pointer leads to a record above the signal frame that repeats x29 and x30. */
    return pc_stack_word(&walk->stack, sp + AARCH64_VECTOR_STATE, &header) &&
           header == AARCH64_VECTOR_STATE_HEADER &&
           pc_register_value(&walk->registers, walk->abi->fp, &fp) &&
           fp > sp + AARCH64_VECTOR_STATE &&
           same_words(&walk->stack, fp, sp + AARCH64_SAVED_REGISTERS + 8 * 29) &&
           same_words(&walk->stack, fp + 8, sp + AARCH64_SAVED_REGISTERS + 8 * 30);
}

bool pc_step_out_of_signal(struct pc_walk *walk) {
    static const uint8_t x86_64_order[] = {8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7};
    bool x86_64 = walk->input->arch == PC_ARCH_X86_64;
    size_t count = x86_64 ? sizeof x86_64_order : PC_REGISTER_COUNT;
    uint64_t sp = pc_walk_sp(walk);
    uint64_t saved = sp + (x86_64 ? X86_64_SAVED_REGISTERS : AARCH64_SAVED_REGISTERS);
    struct pc_registers stopped = {.known = (UINT64_C(1) << count) - 1};
    if (!pc_stack_holds(&walk->stack, saved, 8 * (count + 1)))
        return pc_walk_stop(walk, pc_stack_miss(&walk->stack, saved));
    for (size_t i = 0; i < count; i++)
        pc_stack_word(&walk->stack, saved + 8 * i, &stopped.value[x86_64 ? x86_64_order[i] : i]);
    pc_stack_word(&walk->stack, saved + 8 * count, &stopped.pc);
    if (stopped.value[walk->abi->sp] <= sp)
        return pc_walk_stop(walk, PC_UNWIND_BAD_STEP);
    if (!pc_stack_holds(&walk->stack, stopped.value[walk->abi->sp], 0))
        return pc_walk_stop(walk, pc_stack_miss(&walk->stack, stopped.value[walk->abi->sp]));
    walk->registers = stopped;
    walk->after_call = walk->unconfirmed = walk->sp_is_floor = false;
    return true;
}

/* The code that a word on the stack would return to, or NULL. */
static const struct pc_code_range *code_before(const struct pc_walk *walk, uint64_t address) {
    if (address < FIRST_PAGE_END || pc_stack_holds(&walk->stack, address, 0))
        return NULL;
    return walk->input->find_code(walk->input->modules, address - 1);
}

/* False for a pointer to a function, and where the bytes before `address` are no call. */
static bool may_follow_call(const struct pc_code_range *code, uint64_t address) {
    struct pc_image *image = code->image;
    struct pc_fde fde = {0};
    if (!image)
        return true;
    address -= code->bias;
    if (pc_eh_frame_find(&image->table, address, &fde))
        return address != fde.start;
    if (image->arch == PC_ARCH_AARCH64) {
        struct pc_cursor call = pc_machine_code_at(&image->machine_code, address - 4);
        if (call.failed)
            return true;
        uint64_t word = pc_take_unsigned(&call, 4);
        return (word & 0xfc000000) == 0x94000000 || (word & 0xfefff000) == 0xd63f0000;
    }
    for (size_t length = 2; length <= 7; length++) {
        struct pc_cursor call = pc_machine_code_at(&image->machine_code, address - length);
        if (call.failed)
            return true;
        uint64_t opcode = pc_take_unsigned(&call, 1), operand = pc_take_unsigned(&call, 1);
        if ((opcode == 0xe8 && length == 5) || (opcode == 0xff && (operand & 0x38) == 0x10))
            return true;
    }
    return false;
}

/* Whether argc and argv, which the kernel leaves at the main thread's first SP, are near. */
static bool below_arguments(const struct pc_stack_copy *stack, uint64_t sp) {
    for (uint64_t at = sp; at - sp <= 32; at += 8) {
        uint64_t count, first, terminator;
        if (pc_stack_word(stack, at, &count) && count > 0 && count < stack->size &&
            pc_stack_word(stack, at + 8, &first) && first > at + 8 * count &&
            pc_stack_word(stack, at + 8 + 8 * count, &terminator) && terminator == 0)
            return true;
    }
    return false;
}

/* Whether a frame is an entry point, or musl's clone in a new thread. */
static bool is_outermost(const struct pc_walk *walk, const struct pc_code_range *code, uint64_t pc,
                         uint64_t sp) {
    if (!code->image)
        return false;
    if (pc - code->bias - code->image->entry < ENTRY_CODE_BYTES)
        return below_arguments(&walk->stack, sp);
    /* The call of the thread's function, and then the system call exit. */
    if (walk->input->arch == PC_ARCH_X86_64)
        return MATCHES(code, pc - 3, "\x41\xff\xd1\x89\xc7\x31\xc0\xb0\x3c\x0f\x05");
    return MATCHES(code, pc - 4, "\x20\0\x3f\xd6\xa8\x0b\x80\xd2\x01\0\0\xd4");
}

/* Finds the first word a little above SP that may be a return address. NULL if there is none. */
static const struct pc_code_range *find_nearby_return(const struct pc_walk *walk, uint64_t *slot,
                                                      uint64_t *address) {
    uint64_t sp = pc_walk_sp(walk);
    for (*slot = sp; *slot - sp < ROOT_SEARCH_BYTES && pc_stack_word(&walk->stack, *slot, address);
         *slot += 8) {
        *address &= walk->abi->address_mask;
        const struct pc_code_range *code = code_before(walk, *address);
        if (code && may_follow_call(code, *address))
            return code;
    }
    return NULL;
}

/* musl calls main and thread functions from a small frame without table or frame pointer.
 * That frame is the root when the next return address above it is the outermost one. */
static bool called_by_outermost(const struct pc_walk *walk) {
    uint64_t slot, address;
    const struct pc_code_range *code = find_nearby_return(walk, &slot, &address);
    /* On aarch64 the rest of the frame lies above the return address. */
    uint64_t rest = walk->input->arch == PC_ARCH_AARCH64 ? ROOT_SEARCH_BYTES : 0;
    for (uint64_t above = 0; code && above <= rest; above += 8)
        if (is_outermost(walk, code, address, slot + 8 + above))
            return true;
    return false;
}

enum pc_unwind_end pc_check_root(const struct pc_walk *walk) {
    uint64_t slot, address;
    bool may_hold_top = walk->stack.top_unknown &&
                        pc_stack_holds(&walk->stack, pc_walk_sp(walk), ROOT_SEARCH_BYTES);
    if (walk->stack.truncated && !may_hold_top)
        return PC_UNWIND_TRUNCATED;
    if (is_outermost(walk, walk->code, walk->registers.pc, pc_walk_sp(walk)))
        return PC_UNWIND_ROOT;
    return find_nearby_return(walk, &slot, &address) ? PC_UNWIND_NO_RULE : PC_UNWIND_ROOT;
}

bool pc_keeps_frame_record(const struct pc_walk *walk, const struct pc_rule *rule) {
    int64_t fp_offset, return_offset;
    uint64_t fp, base;
    return pc_rule_offset(rule, walk->abi->fp, &fp_offset) &&
           pc_rule_offset(rule, walk->abi->return_column, &return_offset) &&
           return_offset == fp_offset + 8 &&
           pc_register_value(&walk->registers, walk->abi->fp, &fp) &&
           pc_register_value(&walk->registers, rule->cfa_register, &base) &&
           (walk->sp_is_floor || fp == base + (uint64_t)(rule->cfa_offset + fp_offset));
}

/* A function that keeps no frame record leaves its caller's in the register, and following that
 * would skip frames. The sign of it is a return address between the SP and the record, into code
 * that could have made the record. */
bool pc_record_may_be_inherited(const struct pc_walk *walk, uint64_t fp) {
    uint64_t sp = pc_walk_sp(walk), word;
    if (fp - sp > RECORD_SEARCH_BYTES)
        return true;
    for (uint64_t at = sp; at < fp && pc_stack_word(&walk->stack, at, &word); at += 8) {
        word &= walk->abi->address_mask;
        const struct pc_code_range *code = code_before(walk, word);
        if (!code || !may_follow_call(code, word))
            continue;
        if (!code->image)
            return true;
        const struct pc_rule *rule = pc_rule_at(code->image, word - 1 - code->bias, true);
        if (rule->kind != PC_RULE_OFFSETS || rule->cfa_register == walk->abi->fp ||
            (walk->input->arch == PC_ARCH_AARCH64 && rule->saved & PC_BIT(walk->abi->fp)))
            return true;
    }
    return false;
}

/* A leaf of aarch64 that has not stored its link register is still using its caller's record. */
static bool link_register_disagrees(const struct pc_walk *walk, uint64_t return_address) {
    uint64_t link;
    if (walk->input->arch != PC_ARCH_AARCH64 || walk->after_call)
        return false;
    return !pc_register_value(&walk->registers, walk->abi->return_column, &link) ||
           (link & walk->abi->address_mask) != return_address;
}

static bool step_by_record(struct pc_walk *walk) {
    const struct pc_abi *abi = walk->abi;
    uint64_t fp, caller_fp, pc;
    if (!pc_register_value(&walk->registers, abi->fp, &fp) || fp < pc_walk_sp(walk) || fp % 8 ||
        !pc_stack_word(&walk->stack, fp, &caller_fp) || !pc_stack_word(&walk->stack, fp + 8, &pc))
        return pc_walk_stop(walk, PC_UNWIND_NO_RULE);
    pc &= abi->address_mask;
    const struct pc_code_range *code = code_before(walk, pc);
    if (!code || !may_follow_call(code, pc) || link_register_disagrees(walk, pc) ||
        pc_record_may_be_inherited(walk, fp))
        return pc_walk_stop(walk, PC_UNWIND_NO_RULE);
    walk->registers.pc = pc;
    walk->registers.value[abi->fp] = caller_fp;
    walk->registers.value[abi->sp] = fp + 16;
    walk->registers.known = PC_BIT(abi->fp) | PC_BIT(abi->sp);
    walk->after_call = walk->unconfirmed = true;
    walk->sp_is_floor = walk->input->arch == PC_ARCH_AARCH64;
    return true;
}

/* Whether the frame holds nothing yet but its return address and the caller's frame pointer. */
static bool is_in_prologue(const struct pc_walk *walk, const struct pc_rule *rule) {
    if (walk->after_call || rule->cfa_register != walk->abi->sp)
        return false;
    return walk->input->arch == PC_ARCH_X86_64 ? rule->cfa_offset <= 16
                                               : !(rule->saved & PC_BIT(walk->abi->return_column));
}

static bool is_generated(const struct pc_code_range *code) {
    return !code->image || !code->image->segment_count;
}

/* A call that never returns misleads where a compiler has put other functions' cold parts behind
 * it. A JIT compiler lays out one function at a time. */
static bool step_by_instructions(struct pc_walk *walk, const struct pc_rule *rule) {
    if (rule->kind == PC_RULE_LIKELY && !is_generated(walk->code) &&
        !pc_keeps_frame_record(walk, rule) && !is_in_prologue(walk, rule))
        return pc_walk_stop(walk, PC_UNWIND_NO_RULE);
    struct pc_walk caller = *walk;
    if (!pc_step_by_offsets(&caller, rule))
        return pc_walk_stop(walk,
                            caller.end == PC_UNWIND_BAD_STEP ? PC_UNWIND_NO_RULE : caller.end);
    caller.code = walk->input->find_code(walk->input->modules, caller.registers.pc);
    if (!caller.code ||
        !(may_follow_call(caller.code, caller.registers.pc) || pc_at_signal_return(&caller)))
        return pc_walk_stop(walk, PC_UNWIND_NO_RULE);
    *walk = caller;
    walk->unconfirmed = true;
    return true;
}

bool pc_step_without_tables(struct pc_walk *walk, const struct pc_rule *rule) {
    if (pc_at_signal_return(walk))
        return pc_step_out_of_signal(walk);
    if (is_outermost(walk, walk->code, walk->registers.pc, pc_walk_sp(walk)))
        return pc_walk_stop(walk, PC_UNWIND_ROOT);
    bool has_rule = rule && rule->kind != PC_RULE_NONE;
    if (has_rule && step_by_instructions(walk, rule))
        return true;
    if ((!has_rule || is_generated(walk->code)) && step_by_record(walk))
        return true;
    if (walk->after_call && called_by_outermost(walk))
        walk->end = PC_UNWIND_ROOT;
    return false;
}
