/* Which code object was at an address at a given time.
 *
 * The collector reads a sample's code objects some milliseconds late. By then one may be freed, and
 * the next often takes the same address. So the handler marks each address that it meets, and a
 * marked object leaves a dated copy of itself as it is freed. A sample belongs to the first copy at
 * its address that is dated after it, or else to the living object. */
#pragma once

#include "cpython/code_copy.h"
#include "base/table.h"

#define PC_CODE_MARKS 65536

extern uint8_t pc_code_marks[PC_CODE_MARKS];

PC_SIGNAL_SAFE static inline uint8_t *pc_code_mark_of(uint64_t address) {
    return &pc_code_marks[pc_hash(address, 0) % PC_CODE_MARKS];
}

PC_SIGNAL_SAFE static inline void pc_code_mark(uint64_t address) {
    __atomic_store_n(pc_code_mark_of(address), 1, __ATOMIC_RELAXED);
}

/* With the GIL, while the object is still whole. Takes no lock. */
void pc_code_will_be_freed(uint64_t address);

/* The rest is for the collector. Call this after taking the ring's head and before lookups. */
void pc_codes_collect_freed(void);
/* NULL when no code object was there. Valid until the pass ends. */
struct pc_code *pc_code_at(uint64_t address, int64_t time_ns);
/* All samples of code that died before `horizon_ns` have been looked up. */
void pc_codes_end_pass(int64_t horizon_ns);
/* Nothing is being sampled. */
void pc_codes_clear(void);
