/* A hash of a code object's names, constants and source positions. Together with its bytecode, it
 * tells whether a text compiles to that very code. Called as cpython/code_copy.h is. */
#pragma once

#include "cpython/code_copy.h"

/* Safe on any memory that `read` is safe on. The hash is 0 for code that is too large. */
struct pc_code_digest pc_code_digest(uint64_t address, pc_memory_fn read);
