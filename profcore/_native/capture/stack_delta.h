/* A deep stack crosses the ring as the blocks that have changed since its last sample.
 *
 * The handler keeps a shadow of what it has sent, and the collector a trunk (stacks/unwind_cache.h)
 * of what it has received. Both start as zeros and see the same changes in the same order, so they
 * stay equal whichever thread uses them. */
#pragma once

#include "capture/stack_copy.h"

#define PC_SHADOWS_MAX 8
/* Blocks count from the stack's top, so the last one of a span may be short. */
#define PC_BLOCK 1024
#define PC_BLOCKS_MAX (PC_STACK_COPY_MAX / PC_BLOCK)

struct pc_changes {
    int shadow;  /* -1: the whole span is sent */
    size_t size; /* of what is sent */
    uint64_t blocks[PC_BLOCKS_MAX / 64];
};

static inline bool pc_block_changed(const struct pc_changes *changes, size_t distance) {
    return changes->blocks[distance / PC_BLOCK / 64] >> (distance / PC_BLOCK % 64) & 1;
}

/* Before any signal. Without it, stacks are sent whole. */
void pc_shadows_create(void);

/* These are signal-safe, and `span` is of the caller's own stack. The first narrows `changes` from
 * the whole span, if a shadow is free and worth it. Release it only once the changes are published,
 * which keeps them in order. */
void pc_shadow_find_changes(struct pc_changes *changes, struct pc_stack_span span, int64_t now);
void pc_shadow_send(const struct pc_changes *changes, struct pc_stack_span span, uint8_t *out);
void pc_shadow_release(const struct pc_changes *changes);
