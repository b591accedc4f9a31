/* A copy of .eh_frame, and the search for the entry that covers an address. Outside the handler. */
#pragma once

#include "base/cursor.h"
#include "elf/file.h"

struct pc_eh_entry {
    uint32_t start;  /* of the function, from `base` */
    uint32_t offset; /* of its FDE, from `bytes` */
};

/* All zero when the file has no tables. */
struct pc_eh_frame {
    uint64_t address, base;
    uint8_t *bytes;
    size_t size;
    struct pc_eh_entry *index; /* by start */
    size_t count;
};

/* What many functions share. */
struct pc_cie {
    const uint8_t *source;
    uint64_t code_unit, data_unit, return_column;
    uint8_t pointer_encoding;
    bool has_augmentation, signal_frame;
    struct pc_cursor program;
};

/* One function, or one part of it. */
struct pc_fde {
    uint64_t start, size;
    struct pc_cursor program;
    struct pc_cie cie;
};

void pc_eh_frame_load(struct pc_eh_frame *table, const struct pc_elf *elf);
/* From a section that is in memory by itself, for code from `base` on. */
void pc_eh_frame_load_section(struct pc_eh_frame *table, pc_read_fn read, uint64_t address,
                              uint64_t size, uint64_t base);
void pc_eh_frame_free(struct pc_eh_frame *table);

/* `fde` must be zero or an earlier result, whose CIE is then not parsed again. */
bool pc_eh_frame_entry(const struct pc_eh_frame *table, size_t index, struct pc_fde *fde);
bool pc_eh_frame_find(const struct pc_eh_frame *table, uint64_t address, struct pc_fde *fde);

/* Reads a DW_EH_PE pointer from `cursor`, which is somewhere in the table. */
uint64_t pc_eh_frame_pointer(const struct pc_eh_frame *table, struct pc_cursor *cursor,
                             uint8_t encoding);
