/* Deep stacks, put together from their changes (capture/stack_delta.h), and unwound only as far as
 * those reach. Collector only.
 *
 * From a given frame on, the unwinder's result depends on that frame's registers, the bytes above
 * it and the code that they lead to. So where all three are unchanged, the rest is known. */
#pragma once

#include "capture/raw_stack.h"
#include "capture/stack_delta.h"
#include "stacks/mappings.h"

#define PC_NATIVE_FRAMES_MAX 32768

struct pc_native_stack {
    const struct pc_native_frame *frames; /* leaf first */
    uint32_t *ids; /* for the caller to number the frames in: 0 for a new one, else as it left it */
    size_t count;
    enum pc_unwind_end end;
};

/* Before the collector starts. False when address space is short. */
bool pc_trunks_create(void);
/* Replaces the changed bytes of `raw` by whole ones. */
void pc_trunk_receive(struct pc_raw_stack *raw, const struct pc_changes *changes);
/* `trunk` may be NULL. `input` uses pc_mappings_find. The result is valid until the next call. */
struct pc_native_stack pc_trunk_unwind(struct pc_trunk *trunk, const struct pc_unwind_input *input);
/* Drops the frames, whose numbers belong to one spool. */
void pc_trunks_clear(void);
