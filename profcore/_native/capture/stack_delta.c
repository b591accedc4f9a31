#include "capture/stack_delta.h"

#include <string.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/sparse.h"

#define SHALLOWEST (16 * 1024)
#define SHALLOWEST_BY_LANDMARKS (64 * 1024)
/* The last ones that match may be left over from calls that have returned. */
#define DOUBTFUL_LANDMARKS 8
/* A baseline passes to another thread only after this long unused: threads that took turns with one
 * would find every block changed. */
#define ABANDONED_AFTER (100 * PC_MILLISECOND)

static struct baseline {
    _Atomic bool taken;
    _Atomic uint64_t top;
    _Atomic int64_t used_ns;
    struct pc_landmark_proof proof; /* its last, so it is known to hold those landmarks */
} baselines[PC_BASELINES_MAX];
static struct {
    uint8_t bytes[PC_STACK_COPY_MAX];
    _Alignas(64) struct pc_landmarks landmarks;
} *copies;

void pc_baselines_create(void) {
    if (!copies)
        copies = pc_map_sparse(PC_BASELINES_MAX * sizeof *copies);
}

PC_RESET_AFTER_FORK(baselines) {
    copies = NULL;
    for (int i = 0; i < PC_BASELINES_MAX; i++)
        baselines[i] = (struct baseline){0};
}

static uint8_t *top_of(int baseline) {
    return copies[baseline].bytes + PC_STACK_COPY_MAX;
}

struct pc_landmarks *pc_landmarks_of(int baseline) {
    return &copies[baseline].landmarks;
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

typedef uint64_t word __attribute__((aligned(1), may_alias));

static struct pc_landmark_proof find_landmarks(int baseline, struct pc_stack_span span) {
    const struct pc_landmarks *list = pc_landmarks_of(baseline);
    const uint8_t *live = (const uint8_t *)(span.address + span.size), *sent = top_of(baseline);
    uint32_t version = list->version, count = list->count, found = 0;
    struct pc_landmark_proof before = baselines[baseline].proof;
    bool holds = before.count && list->marks[before.count - 1].checksum == before.checksum;
    for (uint32_t known = holds ? before.count : 0; found < count; found++) {
        uint32_t distance = list->marks[found].distance;
        uint64_t value = list->marks[found].value;
        if (distance < sizeof value || distance > span.size ||
            *(const word *)(live - distance) != value ||
            (found >= known && *(const word *)(sent - distance) != value))
            break;
    }
    if (found <= DOUBTFUL_LANDMARKS)
        return (struct pc_landmark_proof){0};
    found -= DOUBTFUL_LANDMARKS;
    const struct pc_landmark *last = &list->marks[found - 1];
    struct pc_landmark_proof proof = {found, last->checksum, last->distance};
    return version % 2 || list->version != version ? (struct pc_landmark_proof){0} : proof;
}

void pc_delta_find(struct pc_stack_delta *delta, struct pc_stack_span span, int64_t now) {
    uint64_t top = span.address + span.size;
    if (!copies || span.size < SHALLOWEST || span.fit != PC_STACK_WHOLE ||
        (delta->baseline = take_baseline(top, now)) < 0)
        return;
    if (span.size >= SHALLOWEST_BY_LANDMARKS)
        delta->proof = find_landmarks(delta->baseline, span);
    baselines[delta->baseline].proof = delta->proof;
    size_t block = span.size / PC_BLOCK, skipped = delta->proof.distance / PC_BLOCK;
    delta->size -= skipped * PC_BLOCK;
    if (span.size % PC_BLOCK)
        mark_changed(delta, block);
    while (block-- > skipped) { /* toward the top, which is how the processor reads ahead */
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
