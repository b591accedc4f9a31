/* The loaded libraries by the loader's own list, for a process without /proc. The list
 * is read as a debugger reads it: with no call and no lock, and with every pointer in doubt. */
#pragma once

#include "stacks/modules.h"

/* Collector only. Visits each executable segment. False when the list could not be read whole. */
bool pc_linkmap_each(void (*visit)(const struct pc_mapped_file *file, int64_t now), int64_t now);
