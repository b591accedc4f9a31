/* The arithmetic of sampling by bytes. It is in integers, as the program's floating-point flags and
 * traps are its own. Any context. */
#pragma once

#include "base/random.h"

/* The bytes up to the next sample: an exponential draw with this mean, which is below 2^40. */
static inline uint64_t pc_poisson_gap(uint64_t *random, int64_t mean) {
    const uint64_t ln_2 = 2977044472; /* with 32 bits of fraction, as `logarithm` */
    uint64_t uniform = (uint64_t)pc_random_below(random, INT64_MAX) + 1;
    int zeros = __builtin_clzll(uniform);
    uint64_t mantissa = uniform << zeros >> 32, logarithm = (uint64_t)zeros << 32;
    /* Each squaring gives the next bit of the mantissa's logarithm. */
    for (int bit = 31; bit >= 12; bit--) {
        mantissa *= mantissa;
        uint64_t is_set = mantissa >> 63;
        mantissa >>= 31 + is_set;
        logarithm -= is_set << bit;
    }
    return (uint64_t)((unsigned __int128)logarithm * ln_2 * (uint64_t)mean >> 64);
}

/* The bytes that a sampled block stands for: its size over its chance, 1 - e^(-size / mean). */
static inline int64_t pc_poisson_weight(uint64_t size, int64_t mean) {
    const int squarings = 20, certain = 32;
    const unsigned __int128 one = (unsigned __int128)1 << 63;
    if (size / certain >= (uint64_t)mean)
        return (int64_t)size;
    unsigned __int128 missed = one - (one >> squarings) * size / (uint64_t)mean;
    for (int i = 0; i < squarings; i++)
        missed = missed * missed >> 63;
    return (int64_t)(size * one / (one - missed));
}
