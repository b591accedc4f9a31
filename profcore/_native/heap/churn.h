/* Bounds the cost of code that allocates and frees large blocks in a loop, and never touches them:
 * each would be sampled, a million times a second.
 *
 * Once the process frees more young samples than its budget allows, the sites that do so keep only
 * one sample in 2^n, for that many times the weight. Other sites stay exact, and a heap that only
 * grows is never thinned. Any thread. Threads may race on a site, which only changes its n. */
#pragma once

#include "heap/blocks.h"

/* Of the calling thread's line of Python, the allocator's caller, and the order of the size. */
uint32_t pc_churn_site(const void *caller, uint64_t size);
/* The site's n. */
unsigned pc_churn_thinning(uint32_t site, int64_t now);
/* `interval` is the mean of the sampling: who asks for more samples has a larger budget. */
void pc_churn_count_free(struct pc_block block, int64_t interval, int64_t now);
