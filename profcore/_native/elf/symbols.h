/* Looks up single symbols in a file's tables, without holding those in memory. Outside the handler.
 */
#pragma once

#include "elf/file.h"

#define PC_SYMBOL_NAME_SIZE 1024

struct pc_wanted_data {
    const char *name;
    uint64_t least_size, greatest_size;
    bool is_constant;
};

struct pc_data_symbol {
    uint64_t address, size;
};

struct pc_function_symbol {
    uint64_t address, size;
    char name[PC_SYMBOL_NAME_SIZE]; /* its beginning, if it is longer */
};

/* It need not be exported. */
bool pc_elf_find_data(const struct pc_elf *elf, const struct pc_wanted_data *wanted,
                      struct pc_data_symbol *found);
/* The function that covers `address`. An object file's sections must have their addresses. */
bool pc_elf_find_function(const struct pc_elf *elf, uint64_t address,
                          struct pc_function_symbol *found);
