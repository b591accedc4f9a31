/* CPython's JIT in a stack. Its code stands in for the evaluator, so it has no frame of its own,
 * and it decides the line of the Python frame that it runs. Collector only. */
#pragma once

#include "cpython/code_copy.h"
#include "stacks/unwind_cache.h"

/* For a frame of nameless generated code: the index of the evaluator's frame that has called it, if
 * that holds `entry`. Otherwise `i`. */
size_t pc_jit_evaluator(const struct pc_native_stack *native, size_t i, uint64_t entry);
/* The line in `code`, or 0. `address` is where the code of `executor` is running, or 0. */
uint32_t pc_jit_line(const struct pc_code *code, uint64_t executor, uint64_t address,
                     int64_t time_ns);
