/* Copies of libraries' symbols, in the spool's directory. Collector only.
 *
 * One copy serves all processes of the run, and the reader deletes it once no segment names its
 * library. Unlike a hard link, it leaves the program's file as it is, works across file systems,
 * and survives being overwritten. */
#pragma once

#include "elf/file.h"
#include "spool/layout.h"

/* Whether there is a copy now. One that is not `urgent` is made only of a small library, and within
 * a budget. None takes much of the disk's room. */
bool pc_symbols_save(const struct pc_spooled_module *module, pc_read_fn read, void *source,
                     enum pc_image_layout layout, bool urgent);
/* Notices, now and then, which of this process's copies have been deleted. */
void pc_symbols_recount(int64_t now);
