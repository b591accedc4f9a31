/* The registers of a waiting thread on aarch64, of which the kernel shows only the PC and the SP.
 * A leaf such as `syscall` keeps its return address in x30, and clang's frames are found by x29.
 * Both are worked out from the machine code. Outside the handler, one thread at a time. */
#pragma once

#include "unwind/unwind.h"

/* Reads the process's code and import tables. False for memory that is not mapped. */
typedef bool (*pc_code_reader_fn)(uint64_t address, void *out, size_t size);

/* As pc_unwind, for input with only the SP. */
size_t pc_unwind_waiting_aarch64(const struct pc_unwind_input *input, pc_code_reader_fn read,
                                 struct pc_native_frame *frames, size_t capacity,
                                 enum pc_unwind_end *end);
