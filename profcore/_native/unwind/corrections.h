/* Two functions that most programs on aarch64 run have wrong unwind tables. For the unwinder. */
#pragma once

#include "unwind/walk.h"

/* `row`, or `room` with what it should have said. `address` is its ELF address. */
const struct pc_cfi_row *pc_corrected_row(const struct pc_walk *walk, uint64_t address,
                                          const struct pc_cfi_row *row, struct pc_cfi_row *room);
