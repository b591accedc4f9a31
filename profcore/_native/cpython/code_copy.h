/* What we need of a code object, copied so that it outlives the object. The collector calls it with
 * a safe read, and a thread with the GIL with pc_read_directly. */
#pragma once

#include "os/safe_read.h"

struct pc_code_digest {
    uint64_t hash;
    bool is_rewritten; /* by pytest, so that no text compiles to it */
};

struct pc_code {
    uint64_t address;
    uint32_t id; /* in the spool; 0 until it is written there */
    int32_t first_line, first_traceable;
    bool is_coroutine;
    size_t units, frame_size;
    struct pc_code_digest digest; /* see cpython/code_digest.h */
    size_t name_size, text_size, table_size, bytecode_size;
    uint8_t bytes[]; /* the name and the file name in UTF-8, the line table, the bytecode */
};

/* NULL when no code object is there. Release it with free(). */
struct pc_code *pc_code_copy(uint64_t address, pc_memory_fn read);
/* Whether the object at `address` has been freed, as far as its header tells. */
bool pc_code_looks_freed(uint64_t address, pc_memory_fn read);
/* The index of the code unit at `instruction`, from -1. False when it is not in this code. */
bool pc_code_index(const struct pc_code *code, uint64_t instruction, pc_memory_fn read,
                   int64_t *index);
/* For memory that is known to be mapped. */
bool pc_read_directly(uint64_t address, void *out, size_t size);
