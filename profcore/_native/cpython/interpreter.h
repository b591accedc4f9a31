/* Other threads' Python states, and who holds the GIL, read without taking it. Collector only,
 * unless a comment says otherwise. */
#pragma once

#include "base/common.h"

/* Whether the interpreter's structures are laid out as we were built for. Set with the GIL. */
extern _Atomic bool pc_python_is_readable;

/* An address in the interpreter's machine code. */
uint64_t pc_interpreter_address(void);

/* Checks whether Python threads have started since the last call. */
void pc_python_states_refresh(void);
/* The address of the thread's state in the main interpreter, or 0. */
uint64_t pc_python_state_of(int tid);

/* Visits the id of each thread of the main interpreter. */
void pc_python_each_thread(void (*visit)(int tid));

/* Whether a futex at `address` is part of the GIL. */
bool pc_is_gil_futex(uint64_t address);
/* The id of the thread that holds the GIL, or 0. */
int pc_gil_holder(void);

/* On the thread that starts the collector, whose id it saves: after a fork, old interpreters leave
 * the parent's id in that thread's state. */
void pc_python_states_start(void);
