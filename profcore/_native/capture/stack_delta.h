/* Sends a deep stack through the ring as a delta: only the blocks that changed since its last
 * sample. The outer part of a deep stack seldom changes, and comparing is cheaper than copying.
 *
 * The handler compares with a baseline, a copy of what it has sent. For each baseline the collector
 * has a mirror (stacks/unwind_cache.h), to which it applies the deltas. The two stay equal because:
 * - both start as zeros, and are aligned at the stack's top;
 * - a baseline changes only in pc_delta_copy, by just the bytes that go into the ring, so a sample
 *   that finds the ring full changes nothing;
 * - a handler holds its baseline until its capture is published, so one baseline's deltas arrive in
 *   order;
 * - the collector applies every delta, even that of a sample which it drops.
 * None of that depends on the thread. So a baseline can pass to another thread at any time, at the
 * cost of one large delta.
 *
 * For a very deep stack even comparing takes long, though few words decide its frames: the return
 * addresses, and some saved frame pointers. The collector lists these *landmarks*, from the root
 * on. Blocks in which all of them are unchanged are not compared, and so may be stale in both
 * copies. The frames are true all the same if they have just those landmarks there, which the
 * collector checks. */
#pragma once

#include "capture/stack_copy.h"

#define PC_BASELINES_MAX 8
/* Blocks count from the stack's top, so the last one of a span may be short. */
#define PC_BLOCK 1024
#define PC_BLOCKS_MAX (PC_STACK_COPY_MAX / PC_BLOCK)

struct pc_stack_delta {
    int baseline; /* -1: the whole span is sent */
    size_t size;  /* of what is sent */
    struct pc_landmark_proof {
        uint32_t count, checksum; /* of the landmarks that stood for whole blocks */
        uint32_t distance;        /* of the last one from the top */
    } proof;
    uint64_t blocks[PC_BLOCKS_MAX / 64];
};

#define PC_LANDMARKS_MAX 16384

struct pc_landmarks {
    _Atomic uint32_t version; /* odd while the collector writes */
    _Atomic uint32_t count;
    struct pc_landmark {
        _Atomic uint64_t value;
        _Atomic uint32_t distance, checksum; /* the second is of the list up to here */
    } marks[PC_LANDMARKS_MAX];
};

/* Any context, for a baseline that a delta has named. */
struct pc_landmarks *pc_landmarks_of(int baseline);

static inline bool pc_block_changed(const struct pc_stack_delta *delta, size_t distance) {
    return delta->blocks[distance / PC_BLOCK / 64] >> (distance / PC_BLOCK % 64) & 1;
}

/* Before any signal. Without it, stacks are sent whole. */
void pc_baselines_create(void);

/* Signal-safe; `span` is of the caller's own stack. `delta` starts as the whole span, and the first
 * narrows it if the stack is deep and a baseline is free. The second writes `delta->size` bytes.
 * Call the third after publishing the capture, or after failing to. */
void pc_delta_find(struct pc_stack_delta *delta, struct pc_stack_span span, int64_t now);
void pc_delta_copy(const struct pc_stack_delta *delta, struct pc_stack_span span, uint8_t *out);
void pc_delta_release(const struct pc_stack_delta *delta);
