/* Evaluates the DWARF expressions of unwind tables. For the unwinder. */
#pragma once

#include "unwind/abi.h"
#include "base/cursor.h"

/* `cfa`, unless NULL, is pushed first. Memory outside `stack` cannot be read.
 * On failure it returns false and says why in `end`. */
bool pc_evaluate(struct pc_cursor program, const struct pc_registers *registers,
                 const struct pc_stack_copy *stack, const uint64_t *cfa, uint64_t *result,
                 enum pc_unwind_end *end);
