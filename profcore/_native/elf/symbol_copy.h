/* Saves the symbols of a library, as its file may be gone when the samples are named. Outside the
 * handler. */
#pragma once

#include "elf/file.h"

/* Writes a sparse ELF file to `out_fd` that holds what naming needs, at unchanged offsets:
 * headers, notes, symbols, debug links, PLT stubs with their relocations, and unwind tables.
 * Other sections become SHT_NOBITS. From a loaded library it keeps what the segments prove. */
bool pc_copy_symbols(pc_read_fn read, void *source, enum pc_image_layout layout, int out_fd);
/* About the most that such a copy takes on a disk. */
uint64_t pc_symbol_copy_size(pc_read_fn read, void *source, enum pc_image_layout layout);
