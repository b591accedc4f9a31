/* The executable mappings by /proc/self/maps. Collector only. */
#pragma once

#include "stacks/modules.h"

/* A library's text that was copied to other memory at the same address, as for huge pages, is given
 * as the library's. False when the list could not be read whole. */
bool pc_maps_each(void (*visit)(const struct pc_mapped_file *file, int64_t now), int64_t now);

/* False for anonymous memory, under any of its names. */
bool pc_has_file(const struct pc_mapped_file *file);
