/* Where in the bytecode CPython's JIT is. Its code updates a frame's instruction only before what
 * could look at it, so the frame mostly shows an earlier one. The machine code is a row of
 * stencils, one for each micro-operation of a trace, and their sizes lead from an address to the
 * operation and its instruction. Collector only. */
#pragma once

#include "elf/symbols.h"

/* In place of an executor's address, when the interpreter does not tell whether it runs one. */
#define PC_ANY_EXECUTOR 1

/* Whether the main interpreter may run such code. */
bool pc_jit_is_on(void);
/* Whether a frame has its true instruction while it waits, or while other Python code runs. On 3.13
 * it has not if that comes from dropping a reference. */
extern const bool pc_jit_updates_before_calls;

/* The interpreter's tables of stencils and of their names, which it does not export. */
extern const struct pc_wanted_data pc_jit_stencils, pc_jit_names;
void pc_jit_read_tables(struct pc_data_symbol stencils, struct pc_data_symbol names);

/* The code at `address` belongs to one of the instructions that ran from `first` to `last`. They
 * are indexes of code units, in the code of the frame that was running. */
struct pc_jit_place {
    int64_t first, last;
};

/* False when the trace does not tell. */
bool pc_jit_find_place(uint64_t executor, uint64_t address, struct pc_jit_place *place);
