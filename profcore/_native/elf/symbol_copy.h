/* Saves what naming needs of a library, for the case that the original is gone by then. */
#pragma once

#include "elf/file.h"

/* Writes a sparse ELF file to `out_fd` that holds what naming needs, at unchanged offsets:
 * headers, notes, symbols, debug links, PLT stubs with their relocations, and unwind tables.
 * Other sections become SHT_NOBITS. From a loaded library it keeps what the segments prove. */
bool pc_image_keep(pc_read_fn read, void *source, enum pc_image_layout layout, int out_fd);
