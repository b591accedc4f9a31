/* Finds the landmarks of a deep stack (capture/stack_delta.h) in its frames. Collector only. */
#pragma once

#include "capture/stack_delta.h"
#include "unwind/unwind.h"

/* How a stack's list of landmarks stands after some frame, coming from the root. */
struct pc_landmark_state {
    uint16_t count;
    bool needs_fp; /* an outer frame is found by the frame pointer, which no frame has saved yet */
    bool has_ended;
};

/* Rewrites the list for the first `added` of `count` frames, leaf first, which end at the root.
 * `states` has an entry for each frame. */
void pc_landmarks_update(struct pc_landmarks *list, const struct pc_stack_copy *stack,
                         const struct pc_native_frame *frames, struct pc_landmark_state *states,
                         size_t added, size_t count);
