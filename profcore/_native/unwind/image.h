/* An image is what unwinding needs from one ELF file. It is a copy, because a mapping would raise
 * SIGBUS once somebody truncates the file. Outside the handler, and one thread at a time for each
 * image. */
#pragma once

#include "elf/file.h"

/* cffi: begin */
struct pc_image;
void pc_image_free(struct pc_image *image);
/* cffi: end */

/* NULL when it is no 64-bit ELF file or memory is short. It may lack unwind tables. */
struct pc_image *pc_image_load(pc_read_fn read, void *source, enum pc_image_layout layout);

/* pc_mapping_bias for its segments. */
bool pc_image_bias(const struct pc_image *image, uint64_t map_start, uint64_t map_end,
                   uint64_t map_offset, uint64_t *bias);
/* Whether a segment of code holds this ELF address. */
bool pc_image_has_code(const struct pc_image *image, uint64_t address);
