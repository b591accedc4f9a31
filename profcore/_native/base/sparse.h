/* Zeroed memory that costs only the pages that are touched, and nothing in a fork. Outside the
 * handler. */
#pragma once

#include <sys/mman.h>

#include "base/common.h"

/* NULL when address space is short. A forked child does not have it. */
static inline void *pc_map_sparse(size_t size) {
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    madvise(bytes, size, MADV_DONTFORK);
    madvise(bytes, size, MADV_NOHUGEPAGE);
    return bytes;
}
