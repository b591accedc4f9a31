/* Functions that a JIT compiler has registered for debuggers, as LLVM does for numba's. GDB's
 * interface is a list of ELF objects in the program's memory. It is read as a debugger reads it:
 * with no call, no lock and no trusted pointer. Collector only. */
#pragma once

#include "stacks/mappings.h"

/* The variable that heads a list. Each copy of LLVM may have its own. */
extern const struct pc_wanted_data pc_gdb_jit_descriptor;
void pc_gdb_jit_watch(uint64_t descriptor);

/* The function that was at `address` then, with its name and unwind table, or NULL. */
const struct pc_mapping *pc_gdb_jit_find(uint64_t address, int64_t time_ns);

/* No sample from before `horizon_ns` is left to look up. */
void pc_gdb_jit_end_pass(int64_t horizon_ns);
void pc_gdb_jit_clear(void);
