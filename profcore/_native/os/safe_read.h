/* The one door for memory that may not be mapped. A read fails instead of faulting. */
#ifndef PC_SAFEREAD_H
#define PC_SAFEREAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Collector only: chooses the means, and gives them up. */
void pc_saferead_open(void);
void pc_saferead_close(void);

/* Signal-safe, apart from errno. Always fails where process_vm_readv is refused. */
bool pc_read_in_handler(uint64_t address, void *out, size_t size);

/* Collector only. */
bool pc_safe_read(uint64_t address, void *out, size_t size);
/* Collector only. Reads up to the first unreadable page, and returns how much that was. */
size_t pc_safe_read_some(uint64_t address, void *out, size_t size);

#endif
