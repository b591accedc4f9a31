/* The loaded libraries by the loader's own list, for a process without /proc. It is read as a
 * debugger reads it: with no call, no lock and no trusted pointer. Collector only. */
#pragma once

#include "stacks/modules.h"

/* Visits each executable segment. False when the list could not be read whole. */
bool pc_linkmap_each(void (*visit)(const struct pc_mapped_file *file, int64_t now), int64_t now);
