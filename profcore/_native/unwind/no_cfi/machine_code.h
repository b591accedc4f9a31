/* A copy of the machine code that no unwind table covers. For PLT stubs, hand-written assembly and
 * musl, the instructions are all there is to go by. For the unwinder. */
#pragma once

#include "elf/eh_frame.h"

struct pc_code_span {
    uint64_t address; /* an ELF address */
    size_t size;
    uint8_t *bytes;
};

/* The code from `address` on, at least one instruction. It is valid until the next call. */
typedef struct pc_cursor (*pc_live_code_fn)(uint64_t address);

struct pc_machine_code {
    struct pc_code_span *spans; /* by address */
    size_t count;
    /* Generated code has no spans, and a huge library has no room for all. Those from
     * `first_missing` on can be read where they are loaded. */
    bool is_partial;
    uint64_t first_missing, live_bias;
    pc_live_code_fn live;
    bool has_tail_jumps; /* its computed jumps are tail calls, as between the traces of a JIT */
};

/* Copies what fits a fixed budget. */
void pc_machine_code_load(struct pc_machine_code *code, const struct pc_elf *elf,
                          const struct pc_eh_frame *table);
void pc_machine_code_free(struct pc_machine_code *code);

/* From `address` to the end of its span; it has failed when there is none. */
struct pc_cursor pc_machine_code_at(const struct pc_machine_code *code, uint64_t address);
bool pc_machine_code_matches(const struct pc_machine_code *code, uint64_t address,
                             const void *bytes, size_t size);
