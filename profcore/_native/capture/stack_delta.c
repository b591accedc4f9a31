#include "capture/stack_delta.h"

#include <string.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/sparse.h"

#define SHALLOWEST (16 * 1024)
/* A baseline passes to another thread only after this long unused: threads that took turns with one
 * would find every block changed. */
#define ABANDONED_AFTER (100 * PC_MILLISECOND)

static struct baseline {
    _Atomic bool taken;
    _Atomic uint64_t top;
    _Atomic int64_t used_ns;
} baselines[PC_BASELINES_MAX];
static uint8_t *baseline_bytes;

void pc_baselines_create(void) {
    if (!baseline_bytes)
        baseline_bytes = pc_map_sparse(PC_BASELINES_MAX * PC_STACK_COPY_MAX);
}

PC_RESET_AFTER_FORK(baselines) {
    baseline_bytes = NULL;
    for (int i = 0; i < PC_BASELINES_MAX; i++)
        baselines[i] = (struct baseline){0};
}

static uint8_t *top_of(int baseline) {
    return baseline_bytes + (size_t)(baseline + 1) * PC_STACK_COPY_MAX;
}

/* The one that last served the stack with this top, or else an abandoned one. -1 if there is
 * none. */
static int take_baseline(uint64_t top, int64_t now) {
    int found = -1;
    for (int i = 0; i < PC_BASELINES_MAX; i++)
        if (baselines[i].top == top || (found < 0 && now - baselines[i].used_ns > ABANDONED_AFTER))
            found = i;
    if (found < 0 || atomic_exchange(&baselines[found].taken, true))
        return -1;
    baselines[found].top = top;
    baselines[found].used_ns = now;
    return found;
}

static void mark_changed(struct pc_stack_delta *delta, size_t block) {
    delta->blocks[block / 64] |= UINT64_C(1) << block % 64;
}

void pc_delta_find(struct pc_stack_delta *delta, struct pc_stack_span span, int64_t now) {
    uint64_t top = span.address + span.size;
    if (!baseline_bytes || span.size < SHALLOWEST || span.fit != PC_STACK_WHOLE ||
        (delta->baseline = take_baseline(top, now)) < 0)
        return;
    size_t block = span.size / PC_BLOCK;
    if (span.size % PC_BLOCK)
        mark_changed(delta, block);
    while (block--) { /* toward the top, which is how the processor reads ahead */
        size_t distance = (block + 1) * PC_BLOCK;
        if (pc_stack_differs(top - distance, top_of(delta->baseline) - distance, PC_BLOCK))
            mark_changed(delta, block);
        else
            delta->size -= PC_BLOCK;
    }
}

void pc_delta_copy(const struct pc_stack_delta *delta, struct pc_stack_span span, uint8_t *out) {
    if (delta->baseline < 0) {
        pc_stack_copy(out, span.address, span.size);
        return;
    }
    for (size_t distance = 0; distance < span.size; distance += PC_BLOCK) {
        size_t size = PC_MIN(PC_BLOCK, span.size - distance);
        uint8_t *remembered = top_of(delta->baseline) - distance - size;
        if (!pc_block_changed(delta, distance))
            continue;
        /* The stack is read once, as another thread may write to it. */
        pc_stack_copy(remembered, span.address + span.size - distance - size, size);
        memcpy(out, remembered, size);
        out += size;
    }
}

void pc_delta_release(const struct pc_stack_delta *delta) {
    if (delta->baseline >= 0)
        baselines[delta->baseline].taken = false;
}
