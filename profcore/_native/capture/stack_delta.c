#include "capture/stack_delta.h"

#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/sparse.h"

#define SHALLOWEST (16 * 1024)
/* Threads that took turns with one shadow would find every block changed. */
#define ABANDONED_AFTER (100 * PC_MILLISECOND)

static struct shadow {
    _Atomic bool taken;
    _Atomic uint64_t top;
    _Atomic int64_t used_ns;
} shadows[PC_SHADOWS_MAX];
static uint8_t *shadow_bytes;

void pc_shadows_create(void) {
    if (!shadow_bytes)
        shadow_bytes = pc_map_sparse(PC_SHADOWS_MAX * PC_STACK_COPY_MAX);
}

PC_RESET_AFTER_FORK(shadows) {
    shadow_bytes = NULL;
    for (int i = 0; i < PC_SHADOWS_MAX; i++)
        shadows[i] = (struct shadow){0};
}

static uint8_t *top_of(int shadow) {
    return shadow_bytes + (size_t)(shadow + 1) * PC_STACK_COPY_MAX;
}

static int take_shadow(uint64_t top, int64_t now) {
    int found = -1;
    for (int i = 0; i < PC_SHADOWS_MAX; i++)
        if (shadows[i].top == top || (found < 0 && now - shadows[i].used_ns > ABANDONED_AFTER))
            found = i;
    if (found < 0 || atomic_exchange(&shadows[found].taken, true))
        return -1;
    shadows[found].top = top;
    shadows[found].used_ns = now;
    return found;
}

static void mark_changed(struct pc_changes *changes, size_t block) {
    changes->blocks[block / 64] |= UINT64_C(1) << block % 64;
}

void pc_shadow_find_changes(struct pc_changes *changes, struct pc_stack_span span, int64_t now) {
    uint64_t top = span.address + span.size;
    if (!shadow_bytes || span.size < SHALLOWEST || span.fit != PC_STACK_WHOLE ||
        (changes->shadow = take_shadow(top, now)) < 0)
        return;
    size_t block = span.size / PC_BLOCK;
    if (span.size % PC_BLOCK)
        mark_changed(changes, block);
    while (block--) { /* toward the top, which is how the processor reads ahead */
        size_t distance = (block + 1) * PC_BLOCK;
        if (pc_stack_differs(top - distance, top_of(changes->shadow) - distance, PC_BLOCK))
            mark_changed(changes, block);
        else
            changes->size -= PC_BLOCK;
    }
}

void pc_shadow_send(const struct pc_changes *changes, struct pc_stack_span span, uint8_t *out) {
    if (changes->shadow < 0) {
        pc_stack_copy(out, span.address, span.size);
        return;
    }
    for (size_t distance = 0; distance < span.size; distance += PC_BLOCK) {
        size_t size = PC_MIN(PC_BLOCK, span.size - distance);
        uint8_t *kept = top_of(changes->shadow) - distance - size;
        if (!pc_block_changed(changes, distance))
            continue;
        /* The stack is read once, as another thread may write to it. */
        pc_stack_copy(kept, span.address + span.size - distance - size, size);
        memcpy(out, kept, size);
        out += size;
    }
}

void pc_shadow_release(const struct pc_changes *changes) {
    if (changes->shadow >= 0)
        shadows[changes->shadow].taken = false;
}
