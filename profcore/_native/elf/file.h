/* The headers of an ELF file, on disk or loaded. No byte of it is trusted. All of elf/ allocates
 * and keeps no state, so any thread may call it outside the handler. */
#pragma once

#include <elf.h>

#include "base/common.h"

/* Reads exactly `size` bytes at `position`, or returns false. */
typedef bool (*pc_read_fn)(void *source, uint64_t position, void *out, size_t size);

enum pc_image_layout {
    PC_LAYOUT_FILE,   /* positions are file offsets */
    PC_LAYOUT_LOADED, /* positions are distances from the ELF header of a loaded library */
};

#define PC_SEGMENTS_MAX 64
/* The most that is ever allocated for one part of a file. */
#define PC_PART_MAX (UINT64_C(128) << 20)

struct pc_elf {
    pc_read_fn read;
    void *source;
    enum pc_image_layout layout;
    Elf64_Ehdr header;
    Elf64_Phdr segments[PC_SEGMENTS_MAX];
    size_t segment_count;
    uint64_t header_address; /* the ELF address of the first byte */
};

#define PC_BUILD_ID_MAX 32
#define PC_FINGERPRINT_MAX 256

/* Bytes that tell this file from another that is later loaded in its place. */
struct pc_fingerprint {
    uint64_t address; /* an ELF address */
    size_t size;
    bool is_build_id; /* or else the start of the file */
    uint8_t bytes[PC_FINGERPRINT_MAX];
};

struct pc_elf_sections {
    Elf64_Shdr *headers;
    size_t count;
    char *names;
    size_t names_size;
};

/* False when it is no little-endian 64-bit ELF file. There is nothing to close. */
bool pc_elf_open(struct pc_elf *elf, pc_read_fn read, void *source, enum pc_image_layout layout);

bool pc_elf_read(const struct pc_elf *elf, uint64_t position, void *out, size_t size);
/* The first segment of this type, or NULL. */
const Elf64_Phdr *pc_elf_segment(const struct pc_elf *elf, uint32_t type);
/* The loadable segment whose bytes in the file include all of this span, or NULL. */
const Elf64_Phdr *pc_elf_segment_at(const struct pc_elf *elf, uint64_t address, uint64_t size);
/* What to add to an ELF address, given one executable mapping. False if no segment fits it. */
bool pc_mapping_bias(const Elf64_Phdr *segments, size_t count, uint64_t map_start, uint64_t map_end,
                     uint64_t map_offset, uint64_t *bias);
bool pc_elf_read_address(const struct pc_elf *elf, uint64_t address, void *out, size_t size);
/* A copy for the caller to free, or NULL. */
void *pc_elf_copy_address(const struct pc_elf *elf, uint64_t address, uint64_t size);

/* The build id. False, with `id` unchanged, when there is none. */
bool pc_elf_build_id(const struct pc_elf *elf, struct pc_fingerprint *id);

/* False, with nothing to free, when the table is missing or damaged. */
bool pc_elf_read_sections(const struct pc_elf *elf, struct pc_elf_sections *sections);
void pc_elf_free_sections(struct pc_elf_sections *sections);
const char *pc_elf_section_name(const struct pc_elf_sections *sections, size_t index);

static inline bool pc_is_code_segment(const Elf64_Phdr *segment) {
    return segment->p_type == PT_LOAD && (segment->p_flags & PF_X);
}
