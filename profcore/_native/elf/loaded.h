/* The dynamic section of an object that the loader has mapped into this process. It is read in
 * place, so the caller must keep the object from being unloaded, as dl_iterate_phdr does. */
#pragma once

#include <elf.h>

#include "base/common.h"

struct pc_loaded {
    uint64_t bias;
    const Elf64_Phdr *segments;
    size_t segment_count;
    const Elf64_Sym *symbols;
    const char *names;
    const uint32_t *hash, *gnu_hash;
    struct pc_relocations {
        const Elf64_Rela *first;
        size_t count;
    } relocations[2]; /* without the leading ones that name no symbol */
};

/* False for an object without dynamic symbols. */
bool pc_loaded_open(struct pc_loaded *object, uint64_t bias, const Elf64_Phdr *segments,
                    size_t count);
/* The object's own definition, or NULL. */
const Elf64_Sym *pc_loaded_symbol(const struct pc_loaded *object, const char *name);
/* The segment of this type that holds the address, or NULL. */
const Elf64_Phdr *pc_loaded_segment(const struct pc_loaded *object, uint32_t type,
                                    uint64_t address);
