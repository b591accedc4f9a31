/* Random numbers for the moments of samples. Any context; each user has a state of its own. */
#pragma once

#include "base/common.h"

/* Uniform from 0 up to `bound`, which is positive. Any value serves as a state. */
PC_SIGNAL_SAFE static inline int64_t pc_random_below(uint64_t *state, int64_t bound) {
    uint64_t bits = *state += PC_HASH_FACTOR;
    for (int round = 0; round < 2; round++)
        bits = (bits ^ bits >> 32) * PC_HASH_FACTOR;
    return (int64_t)((unsigned __int128)bits * (uint64_t)bound >> 64);
}
