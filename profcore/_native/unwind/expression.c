#include "unwind/expression.h"

enum {
    OP_DEREF = 0x06,
    OP_CONST1U = 0x08,
    OP_CONST8S = 0x0f,
    OP_CONSTU,
    OP_CONSTS,
    OP_DUP,
    OP_DROP,
    OP_OVER,
    OP_PICK,
    OP_SWAP,
    OP_ROT,
    OP_ABS = 0x19,
    OP_AND,
    OP_DIV,
    OP_MINUS,
    OP_MOD,
    OP_MUL,
    OP_NEG,
    OP_NOT,
    OP_OR,
    OP_PLUS,
    OP_PLUS_UCONST,
    OP_SHL,
    OP_SHR,
    OP_SHRA,
    OP_XOR,
    OP_BRA,
    OP_EQ,
    OP_GE,
    OP_GT,
    OP_LE,
    OP_LT,
    OP_NE,
    OP_SKIP,
    OP_LIT0,
    OP_LIT31 = 0x4f,
    OP_BREG0 = 0x70,
    OP_BREG31 = 0x8f,
    OP_BREGX = 0x92,
    OP_DEREF_SIZE = 0x94,
    OP_NOP = 0x96,
};

#define DEPTH_MAX 32
#define STEPS_MAX 256 /* a branch can make a loop */

struct evaluator {
    struct pc_cursor whole, program;
    const struct pc_registers *registers;
    const struct pc_stack_copy *stack;
    uint64_t values[DEPTH_MAX];
    size_t depth;
    enum pc_unwind_end end;
};

static uint64_t fail(struct evaluator *evaluator, enum pc_unwind_end end) {
    if (!evaluator->program.failed)
        evaluator->end = end;
    evaluator->program.failed = true;
    return 0;
}

static void push(struct evaluator *evaluator, uint64_t value) {
    if (evaluator->depth == DEPTH_MAX)
        fail(evaluator, PC_UNWIND_BAD_STEP);
    else
        evaluator->values[evaluator->depth++] = value;
}

static uint64_t peek(struct evaluator *evaluator, uint64_t down) {
    return down < evaluator->depth ? evaluator->values[evaluator->depth - 1 - down]
                                   : fail(evaluator, PC_UNWIND_BAD_STEP);
}

static uint64_t pop(struct evaluator *evaluator) {
    return evaluator->depth ? evaluator->values[--evaluator->depth]
                            : fail(evaluator, PC_UNWIND_BAD_STEP);
}

static void push_register(struct evaluator *evaluator, uint64_t column) {
    uint64_t value = 0;
    if (!pc_register_value(evaluator->registers, column, &value))
        fail(evaluator, PC_UNWIND_REGISTER);
    push(evaluator, value + pc_take_sleb(&evaluator->program));
}

static void dereference(struct evaluator *evaluator, uint64_t size) {
    const struct pc_stack_copy *stack = evaluator->stack;
    uint64_t address = pop(evaluator), value = 0;
    if (size == 0 || size > sizeof value)
        fail(evaluator, PC_UNWIND_BAD_STEP);
    else if (!pc_stack_holds(stack, address, size))
        fail(evaluator, pc_stack_miss(stack, address));
    else
        memcpy(&value, stack->bytes + (address - stack->address), size);
    push(evaluator, value);
}

static void branch(struct evaluator *evaluator, bool taken) {
    uint64_t distance = pc_take_signed(&evaluator->program, 2);
    uint64_t target = (uint64_t)(evaluator->program.at - evaluator->whole.at) + distance;
    if (taken && target > pc_cursor_left(&evaluator->whole))
        fail(evaluator, PC_UNWIND_BAD_STEP);
    else if (taken)
        evaluator->program.at = evaluator->whole.at + target;
}

/* Moves the top value under the `count - 1` values below it. */
static void rotate(struct evaluator *evaluator, size_t count) {
    peek(evaluator, count - 1);
    if (evaluator->program.failed)
        return;
    uint64_t *first = &evaluator->values[evaluator->depth - count], top = first[count - 1];
    memmove(first + 1, first, (count - 1) * sizeof *first);
    *first = top;
}

static uint64_t combine(struct evaluator *evaluator, uint8_t opcode) {
    uint64_t right = pop(evaluator), left = pop(evaluator);
    int64_t signed_left = (int64_t)left, signed_right = (int64_t)right;
    switch (opcode) {
    case OP_AND:
        return left & right;
    case OP_OR:
        return left | right;
    case OP_XOR:
        return left ^ right;
    case OP_PLUS:
        return left + right;
    case OP_MINUS:
        return left - right;
    case OP_MUL:
        return left * right;
    case OP_DIV:
        if (signed_right == -1) /* the smallest number would trap */
            return -left;
        return right ? (uint64_t)(signed_left / signed_right) : fail(evaluator, PC_UNWIND_BAD_STEP);
    case OP_MOD:
        return right ? left % right : fail(evaluator, PC_UNWIND_BAD_STEP);
    case OP_SHL:
        return right < 64 ? left << right : 0;
    case OP_SHR:
        return right < 64 ? left >> right : 0;
    case OP_SHRA:
        return (uint64_t)(signed_left >> (right < 64 ? right : 63));
    case OP_EQ:
        return left == right;
    case OP_NE:
        return left != right;
    case OP_GE:
        return signed_left >= signed_right;
    case OP_GT:
        return signed_left > signed_right;
    case OP_LE:
        return signed_left <= signed_right;
    case OP_LT:
        return signed_left < signed_right;
    default:
        return fail(evaluator, PC_UNWIND_BAD_STEP);
    }
}

static void run_operation(struct evaluator *evaluator) {
    struct pc_cursor *program = &evaluator->program;
    uint8_t opcode = (uint8_t)pc_take_unsigned(program, 1);
    switch (opcode) {
    case OP_LIT0 ... OP_LIT31:
        push(evaluator, opcode - OP_LIT0);
        break;
    case OP_CONST1U ... OP_CONST8S: {
        size_t size = 1u << ((opcode - OP_CONST1U) / 2);
        push(evaluator,
             opcode & 1 ? pc_take_signed(program, size) : pc_take_unsigned(program, size));
        break;
    }
    case OP_CONSTU:
    case OP_CONSTS:
        push(evaluator, pc_take_leb(program, opcode == OP_CONSTS));
        break;
    case OP_BREG0 ... OP_BREG31:
        push_register(evaluator, opcode - OP_BREG0);
        break;
    case OP_BREGX:
        push_register(evaluator, pc_take_uleb(program));
        break;
    case OP_DEREF:
    case OP_DEREF_SIZE:
        dereference(evaluator, opcode == OP_DEREF ? 8 : pc_take_unsigned(program, 1));
        break;
    case OP_DUP:
    case OP_OVER:
        push(evaluator, peek(evaluator, opcode == OP_OVER));
        break;
    case OP_PICK:
        push(evaluator, peek(evaluator, pc_take_unsigned(program, 1)));
        break;
    case OP_DROP:
        pop(evaluator);
        break;
    case OP_SWAP:
    case OP_ROT:
        rotate(evaluator, opcode == OP_SWAP ? 2 : 3);
        break;
    case OP_ABS:
    case OP_NEG: {
        uint64_t value = pop(evaluator);
        push(evaluator, opcode == OP_NEG || (int64_t)value < 0 ? -value : value);
        break;
    }
    case OP_NOT:
        push(evaluator, ~pop(evaluator));
        break;
    case OP_PLUS_UCONST: {
        uint64_t addend = pc_take_uleb(program);
        push(evaluator, pop(evaluator) + addend);
        break;
    }
    case OP_BRA:
    case OP_SKIP:
        branch(evaluator, opcode == OP_SKIP || pop(evaluator) != 0);
        break;
    case OP_NOP:
        break;
    default:
        push(evaluator, combine(evaluator, opcode));
    }
}

bool pc_evaluate(struct pc_cursor program, const struct pc_registers *registers,
                 const struct pc_stack_copy *stack, const uint64_t *cfa, uint64_t *result,
                 enum pc_unwind_end *end) {
    struct evaluator evaluator = {program, program, registers, stack, {0}, 0, PC_UNWIND_BAD_STEP};
    if (cfa)
        push(&evaluator, *cfa);
    for (size_t steps = 0; pc_cursor_left(&evaluator.program) && !evaluator.program.failed; steps++)
        if (steps < STEPS_MAX)
            run_operation(&evaluator);
        else
            fail(&evaluator, PC_UNWIND_BAD_STEP);
    *result = pop(&evaluator);
    if (evaluator.program.failed)
        *end = evaluator.end;
    return !evaluator.program.failed;
}
