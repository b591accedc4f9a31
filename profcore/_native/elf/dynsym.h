/* Finds the dynamic symbols of a library without its section headers. Outside the handler. */
#pragma once

#include "elf/file.h"

struct pc_dynamic_symbols {
    uint64_t symbols, count;    /* an ELF address, and a number of symbols */
    uint64_t names, names_size; /* an ELF address, and a number of bytes */
};

/* It works whether or not the loader has relocated the dynamic section. */
bool pc_find_dynamic_symbols(const struct pc_elf *elf, struct pc_dynamic_symbols *found);
