/* Whether a call in code without tables can return. Only then do the instructions behind it belong
 * to the function that makes it. For the unwinder. */
#pragma once

#include "unwind/rules.h"

/* False when in doubt, and on aarch64, whose code has frame records to go by. Each instruction that
 * it reads is taken from `budget`. */
bool pc_call_returns(const struct pc_image *image, uint64_t return_address, size_t *budget);
