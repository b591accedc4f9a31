/* Reads memory that may not be mapped. A read fails instead of faulting. */
#pragma once

#include "base/common.h"

#define PC_SMALLEST_PAGE 4096

typedef bool (*pc_memory_fn)(uint64_t address, void *out, size_t size);

/* Collector only. It uses process_vm_readv, or a pipe where that is refused. */
void pc_safe_read_open(void);
void pc_safe_read_close(void);

/* Signal-safe. Always fails where process_vm_readv is refused. */
bool pc_read_in_handler(uint64_t address, void *out, size_t size);

/* The rest is for the collector. */
bool pc_safe_read(uint64_t address, void *out, size_t size);
/* 0 when it cannot be read. */
uint64_t pc_safe_read_word(uint64_t address);
/* Reads up to the first unreadable page, and returns how much that was. */
size_t pc_safe_read_some(uint64_t address, void *out, size_t size);
