/* CPython's co_linetable, the same from 3.11 on. Any context, and safe on any bytes. */
#pragma once

#include "base/common.h"

/* The line of the code unit at `index`, or 0 when it has none. */
uint32_t pc_line_at(const uint8_t *table, size_t size, int32_t first_line, int64_t index);
