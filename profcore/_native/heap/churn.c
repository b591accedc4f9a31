#include "heap/churn.h"

#include "base/clock.h"
#include "base/table.h"
#include "capture/python_frames.h"
#include "capture/stack_copy.h"

#define SITES 4096
#define YOUNG (100 * PC_MILLISECOND)
/* The budget: a young free for each 400 µs at an interval of 512 KiB, of which 4 s can be saved. */
#define COST (400 * PC_MICROSECOND)
#define USUAL_INTERVAL (512 * 1024)
#define SAVED_MAX (4 * PC_SECOND)
/* Over the budget, this many frees within a period raise a site's n. Each period lowers it. */
#define FREES_TO_THIN 16
#define PERIOD (50 * PC_MILLISECOND)
#define THINNING_MAX 16
#define ONE_FREE (1u << THINNING_MAX)

static struct site {
    _Atomic int64_t changed_ns;
    _Atomic unsigned thinning, frees;
} sites[SITES];
static _Atomic int64_t spent_until_ns;

uint32_t pc_churn_site(const void *caller, uint64_t size) {
    struct pc_python_frame innermost = {0};
    struct pc_python_walk walk = {.frames = &innermost, .capacity = 1};
    struct pc_stack_range stack = pc_own_stack((uint64_t)&walk);
    if ((uint64_t)&walk >= stack.low && (uint64_t)&walk < stack.top)
        pc_python_walk_own(&walk, (uint64_t)&walk, stack.top, false);
    uint64_t place = innermost.instruction * PC_HASH_FACTOR + (uint64_t)caller;
    return (uint32_t)(pc_hash(place, (uint32_t)__builtin_clzll(size | 1)) % SITES);
}

static void change(struct site *site, int64_t thinning, int64_t now) {
    site->thinning = (unsigned)PC_MAX(0, PC_MIN(thinning, THINNING_MAX));
    site->changed_ns = now;
    site->frees = 0;
}

unsigned pc_churn_thinning(uint32_t index, int64_t now) {
    struct site *site = &sites[index];
    int64_t periods = (now - site->changed_ns) / PERIOD;
    if (periods > 0)
        change(site, site->thinning - periods, now);
    return site->thinning;
}

void pc_churn_count_free(struct pc_block block, int64_t interval, int64_t now) {
    if (now - block.first_ns > YOUNG)
        return;
    int64_t cost_ns = COST * PC_MIN(interval, USUAL_INTERVAL) / USUAL_INTERVAL;
    int64_t until_ns = PC_MAX(spent_until_ns, now - SAVED_MAX) + cost_ns;
    spent_until_ns = PC_MIN(until_ns, now);
    struct site *site = &sites[block.site];
    /* A sample from before the last rises counts for less, or one burst would thin far too much. */
    unsigned frees = ONE_FREE >> PC_MAX((int)site->thinning - block.thinning, 0);
    if (until_ns > now && (site->frees += frees) >= FREES_TO_THIN * ONE_FREE)
        change(site, site->thinning + 1, now);
}
