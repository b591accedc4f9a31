/* Copies the calling thread's stacks and labels into the ring, for a signal or for an allocation.
 * Signal-safe. */
#pragma once

#include "capture/faults.h"
#include "capture/raw_stack.h"
#include "capture/ring.h"
#include "capture/stack_delta.h"
#include "spool/layout.h"

/* Each item of the ring begins with one. */
enum pc_item_kind { PC_ITEM_TIME, PC_ITEM_FAULTS, PC_ITEM_BLOCK, PC_ITEM_FREE, PC_ITEM_CALLER };

/* Python frames follow it, then the bytes of the C stack, then the labels. */
struct pc_capture {
    enum pc_item_kind kind;
    uint32_t slot;
    union {
        struct pc_spooled_sample sample; /* of faults too, and then its amount is in bytes */
        struct pc_spooled_block block;
    };
    struct pc_growth growth;
    bool has_stack;    /* false between windows, where only the time counts */
    bool is_of_worker; /* the callers' captures before it hold for its moment */
    struct pc_registers registers;
    struct pc_raw_stack raw;
    struct pc_stack_delta delta; /* which bytes follow */
};

struct pc_free_item {
    enum pc_item_kind kind;
    struct pc_spooled_free free;
};

extern struct pc_ring pc_captures;
/* Whether the C stack is wanted. */
extern _Atomic bool pc_captures_native;

/* NULL when the ring is full. `slot` may be NULL. `python_depth` is a guess, and gets the true one.
 * The caller fills in the rest and publishes the capture, and in any case releases `delta`. */
struct pc_capture *pc_capture_stacks(const struct pc_slot *slot,
                                     const struct pc_registers *registers, int64_t now,
                                     uint32_t *python_depth, struct pc_stack_delta *delta);
