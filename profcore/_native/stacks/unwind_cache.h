/* Rebuilds deep stacks from their deltas (capture/stack_delta.h), and unwinds only the part that
 * has changed. Collector only.
 *
 * From any frame to the root, the unwinder's result depends on three things: that frame's
 * registers, the stack bytes above it, and the code that they lead to. So the cache keeps a stack's
 * last frames, and the registers at a checkpoint about every 4 KiB. A new walk stops at the first
 * checkpoint where all three are as before, and takes the remaining frames from the cache. Only a
 * walk that reached the root is cached. */
#pragma once

#include "capture/raw_stack.h"
#include "capture/stack_delta.h"
#include "stacks/mappings.h"

#define PC_NATIVE_FRAMES_MAX 32768

struct pc_native_stack {
    const struct pc_native_frame *frames; /* leaf first */
    uint32_t *ids; /* the caller's id for each frame: 0 for a new one, else as the caller left it */
    size_t count;  /* 0 when landmarks have misled the handler, and the bytes may be stale */
    enum pc_unwind_end end;
};

/* Before the collector starts. False when address space is short. */
bool pc_unwind_cache_create(void);
/* Applies the delta at `raw->bytes`, and points `raw` at the whole stack. */
void pc_unwind_cache_apply(struct pc_raw_stack *raw, const struct pc_stack_delta *delta);
/* `cached` may be NULL. `input` uses pc_mappings_find. The result is valid until the next call. */
struct pc_native_stack pc_unwind_cached(struct pc_cached_stack *cached,
                                        const struct pc_unwind_input *input);
/* Drops the frames, whose ids belong to one segment. The bytes stay, as the baselines do. */
void pc_unwind_cache_clear(void);
