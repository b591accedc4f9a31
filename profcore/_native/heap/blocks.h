/* The sampled blocks that are not freed yet, by address. Any thread; it takes no lock. */
#pragma once

#include "base/common.h"

#define PC_BLOCK_FILTER_SIZE (1 << 18)

struct pc_block {
    int64_t first_ns; /* when it was first sampled, which names it; 0 for no block */
    int64_t weight;
    uint16_t site, thinning; /* see heap/churn.h */
};

/* How many of the blocks have each hash. A count of 255 stays. */
extern _Atomic uint8_t pc_block_filter[PC_BLOCK_FILTER_SIZE];

/* Neighbours share a cache line, as a program frees them together. */
PC_INLINE _Atomic uint8_t *pc_block_count(const void *address) {
    return &pc_block_filter[((uintptr_t)address >> 4 ^ (uintptr_t)address >> 22) %
                            PC_BLOCK_FILTER_SIZE];
}

PC_INLINE bool pc_may_be_sampled(const void *address) {
    return __builtin_expect(atomic_load_explicit(pc_block_count(address), memory_order_relaxed), 0);
}

/* False when memory is short. It may change errno. */
bool pc_block_put(const void *address, struct pc_block block);
/* Call it while the address is still the caller's. */
struct pc_block pc_block_take(const void *address);
/* Collector only. A block that is being put meanwhile may stay. */
void pc_blocks_clear(void);
