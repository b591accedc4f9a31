/* Which code object was at an address at a given time.
 *
 * Code objects die, and the next one often takes the same address. So a walk marks each address
 * that it meets, and a marked object leaves a dated copy of itself, a grave, when it is freed. */
#pragma once

#include "cpython/code_copy.h"
#include "base/table.h"

#define PC_WATCH_SLOTS 65536

extern uint8_t pc_code_watched[PC_WATCH_SLOTS];

PC_SIGNAL_SAFE static inline uint8_t *pc_code_watch_slot(uint64_t address) {
    return &pc_code_watched[pc_hash(address, 0) % PC_WATCH_SLOTS];
}

PC_SIGNAL_SAFE static inline void pc_code_watch(uint64_t address) {
    __atomic_store_n(pc_code_watch_slot(address), 1, __ATOMIC_RELAXED);
}

/* Any thread, while the object is still whole. Takes no lock. */
void pc_code_dying(uint64_t address);

/* The rest is for the collector. Call this after taking the ring's head and before lookups. */
void pc_codes_begin_pass(void);
/* NULL when no code object was there. Valid until the pass ends. */
struct pc_code *pc_code_at(uint64_t address, int64_t time_ns);
/* All samples of code that died before `horizon_ns` have been looked up. */
void pc_codes_end_pass(int64_t horizon_ns);
/* Nothing is being sampled. */
void pc_codes_clear(void);
