#include "cpython/layout.h"

#include "cpython/jit_trace.h"

#include "os/safe_read.h"

const struct pc_wanted_data pc_jit_stencils = {"stencil_groups", 4096, 1 << 20, true};
const struct pc_wanted_data pc_jit_names = {"_PyOpcode_uop_name", 2048, 1 << 16, true};

const bool pc_jit_updates_before_calls = PC_PYTHON_SINCE(14);

bool pc_jit_is_on(void) {
    bool is_on = false;
#if PC_PYTHON_SINCE(14)
    pc_safe_read((uint64_t)PyInterpreterState_Main() + offsetof(PyInterpreterState, jit), &is_on,
                 sizeof is_on);
#elif PC_PYTHON_SINCE(13)
    static bool has_compiled; /* A sample's trace may be gone by now. */
    is_on = has_compiled =
        has_compiled || pc_safe_read_word((uint64_t)PyInterpreterState_Main() +
                                          offsetof(PyInterpreterState, executor_list_head));
#endif
    return is_on;
}

/* Before, a thread does not tell which trace it runs. Later traces may have other rules. */
#if PC_PYTHON_SINCE(14) && !PC_PYTHON_SINCE(16)

#include <internal/pycore_optimizer.h>

#define OPERATIONS_MAX 8192
#define TRACE_MAX 4096
#define STENCIL_SIZE_OFFSET sizeof(void *) /* a row starts with the function that emits it */
#define SET_IP_SIZE_MAX 64

/* The numbers of operations change with any release, so they go by their names. */
static struct operation {
    uint32_t size;
    bool sets_ip;
    bool is_boundary; /* the frame changes or the trace ends, so no neighbour tells its place */
} operations[OPERATIONS_MAX];
static size_t operation_count;
static _PyUOpInstruction trace[TRACE_MAX];

void pc_jit_read_tables(struct pc_data_symbol stencils, struct pc_data_symbol names) {
    static const char *const boundaries[] = {"_PUSH_FRAME", "_RETURN_", "_YIELD_VALUE", "_EXIT",
                                             "DEOPT",       "_ERROR_",  "_JUMP_TO_TOP"};
    size_t count = names.size / sizeof(char *);
    if (count > OPERATIONS_MAX || stencils.size % count)
        return;
    for (size_t i = 0; i < count; i++) {
        char name[64] = {0};
        pc_safe_read_some(pc_safe_read_word(names.address + i * sizeof(char *)), name,
                          sizeof name - 1);
        uint64_t row = stencils.address + i * (stencils.size / count);
        operations[i] = (struct operation){(uint32_t)pc_safe_read_word(row + STENCIL_SIZE_OFFSET),
                                           !strncmp(name, "_SET_IP", strlen("_SET_IP")), false};
        for (size_t n = 0; n < PC_LENGTH(boundaries); n++)
            operations[i].is_boundary |= strstr(name, boundaries[n]) != NULL;
    }
    operation_count = count;
}

/* The operation that sets the instruction pointer has its value in its code. That proves the sizes
 * before it, and that the trace has not been replaced since the sample. */
static bool holds_operand(uint64_t address, const _PyUOpInstruction *step) {
    uint8_t code[SET_IP_SIZE_MAX];
    size_t size = PC_MIN(operations[step->opcode].size, sizeof code);
    return pc_safe_read(address, code, size) &&
           memmem(code, size, &step->operand0, sizeof step->operand0);
}

/* The index of the step whose code holds `address`, or -1. */
static ssize_t find_step(uint64_t start, size_t length, uint64_t address) {
    const _PyUOpInstruction *proof = NULL;
    uint64_t proof_address = 0;
    ssize_t found = -1;
    for (size_t i = 0; i < length && !(found >= 0 && proof >= trace + found); i++) {
        if (trace[i].opcode >= operation_count)
            return -1;
        const struct operation *operation = &operations[trace[i].opcode];
        if (address - start < operation->size)
            found = (ssize_t)i;
        if (operation->sets_ip) {
            proof = &trace[i];
            proof_address = start;
        }
        start += operation->size;
    }
    return proof && holds_operand(proof_address, proof) ? found : -1;
}

/* 0 when the step does not tell. One that can leave the trace has put the index of its exit in
 * place of its instruction's, which only the exit for errors is sure to have kept. */
static int64_t instruction_of(const _PyUOpInstruction *step, size_t length) {
    if (step->format == UOP_FORMAT_TARGET)
        return step->target;
    return step->error_target && step->error_target < length
               ? (int64_t)trace[step->error_target].operand0
               : 0;
}

/* That of the nearest step that tells, in the same frame, or 0. */
static int64_t nearest_instruction(ssize_t i, int direction, size_t length) {
    for (; (size_t)i < length && trace[i].opcode < operation_count &&
           !operations[trace[i].opcode].is_boundary;
         i += direction)
        if (instruction_of(&trace[i], length))
            return instruction_of(&trace[i], length);
    return 0;
}

bool pc_jit_find_place(uint64_t executor_address, uint64_t address, struct pc_jit_place *place) {
    _PyExecutorObject executor;
    if (!operation_count || !pc_safe_read(executor_address, &executor, sizeof executor) ||
        address - (uint64_t)executor.jit_code >= executor.jit_size ||
        executor.code_size > TRACE_MAX ||
        !pc_safe_read((uint64_t)executor.trace, trace, executor.code_size * sizeof *trace))
        return false;
#if PC_PYTHON_SINCE(15)
    uint64_t start = (uint64_t)executor.jit_code;
#else
    uint64_t start = (uint64_t)executor.jit_side_entry;
#endif
    size_t length = executor.code_size;
    ssize_t i = find_step(start, length, address);
    *place = (struct pc_jit_place){nearest_instruction(i, -1, length),
                                   nearest_instruction(i, 1, length)};
    /* A guard that would fall back to the next step's instruction is part of that. */
    if (place->last && trace[i].format == UOP_FORMAT_JUMP && trace[i].jump_target &&
        trace[i].jump_target < length && trace[trace[i].jump_target].target == place->last)
        place->first = place->last;
    return place->first && place->last;
}

#else

void pc_jit_read_tables(struct pc_data_symbol stencils, struct pc_data_symbol names) {
    (void)stencils, (void)names;
}

bool pc_jit_find_place(uint64_t executor, uint64_t address, struct pc_jit_place *place) {
    (void)executor, (void)address, (void)place;
    return false;
}

#endif
