/* The hooks on the malloc family, and on the allocators that stand in for it. */
#pragma once

#include "heap/imports.h"

/* The first is that of malloc. */
extern struct pc_import_hook pc_malloc_hooks[];
extern const size_t pc_malloc_hook_count;
