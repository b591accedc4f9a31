/* Reads memory that may not be mapped, a page at a time: each read is a system call, and a chain of
 * Python frames goes back and forth among a few pages. Signal-safe if `read` is. */
#pragma once

#include <string.h>

#include "os/safe_read.h"

#define PC_CACHED_PAGES 4

struct pc_page_cache {
    pc_memory_fn read;
    unsigned count; /* of the pages read since it was cleared */
    uint64_t starts[PC_CACHED_PAGES];
    uint8_t pages[PC_CACHED_PAGES][PC_SMALLEST_PAGE];
};

PC_SIGNAL_SAFE static inline void pc_page_cache_clear(struct pc_page_cache *cache,
                                                      pc_memory_fn read) {
    cache->read = read;
    cache->count = 0;
    memset(cache->starts, 0, sizeof cache->starts);
}

PC_SIGNAL_SAFE static inline bool pc_page_cache_read(struct pc_page_cache *cache, uint64_t address,
                                                     void *out, size_t size) {
    uint64_t offset = address % PC_SMALLEST_PAGE, start = address - offset;
    if (!start || offset + size > PC_SMALLEST_PAGE)
        return cache->read(address, out, size);
    unsigned i = 0;
    while (i < PC_CACHED_PAGES && cache->starts[i] != start)
        i++;
    if (i == PC_CACHED_PAGES) {
        i = cache->count++ % PC_CACHED_PAGES;
        cache->starts[i] = cache->read(start, cache->pages[i], PC_SMALLEST_PAGE) ? start : 0;
    }
    return cache->starts[i] && memcpy(out, cache->pages[i] + offset, size);
}
