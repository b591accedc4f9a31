/* A copy of the machine code that no unwind table covers. For PLT stubs, hand-written assembly and
 * musl, the instructions are all there is to go by. For the unwinder. */
#pragma once

#include "elf/eh_frame.h"

struct pc_code_span {
    uint64_t address; /* an ELF address */
    size_t size;
    uint8_t *bytes;
};

struct pc_machine_code {
    struct pc_code_span *spans; /* by address */
    size_t count;
};

/* Copies what fits a fixed budget. */
void pc_machine_code_load(struct pc_machine_code *code, const struct pc_elf *elf,
                          const struct pc_eh_frame *table);
void pc_machine_code_free(struct pc_machine_code *code);

/* From `address` to the end of its span; it has failed when there is none. */
struct pc_cursor pc_machine_code_at(const struct pc_machine_code *code, uint64_t address);
bool pc_machine_code_matches(const struct pc_machine_code *code, uint64_t address,
                             const void *bytes, size_t size);
