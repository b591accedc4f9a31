#include "asyncio/queue.h"

#include "base/clock.h"
#include "capture/python_frames.h"
#include "cpython/code_cache.h"

#define WAITS_PER_SECOND 2000
#define ALWAYS_KEPT (250 * PC_MILLISECOND)

static struct pc_buffer queue;
static size_t open_sample; /* its offset, or SIZE_MAX when there was no room for it */

static struct thinning {
    int64_t threshold_ns, since_ns;
    int kept;
    uint64_t random;
} thinning = {.random = 1};

static void adapt_threshold(int64_t now) {
    int64_t seconds = (now - thinning.since_ns) / PC_SECOND;
    if (thinning.kept >= WAITS_PER_SECOND)
        thinning.threshold_ns = PC_MAX(2 * thinning.threshold_ns, PC_MILLISECOND);
    else if (!seconds)
        return;
    else if (thinning.kept < WAITS_PER_SECOND / 4 * seconds)
        thinning.threshold_ns >>= PC_MIN(2 * seconds - 1, 63);
    thinning.since_ns = now;
    thinning.kept = 0;
}

static uint64_t xorshift(void) {
    thinning.random ^= thinning.random << 13;
    thinning.random ^= thinning.random >> 7;
    return thinning.random ^= thinning.random << 17;
}

/* Unbiased: a wait of a tenth of the threshold is kept one time in ten, and weighs the
 * threshold. */
int64_t pc_task_wait_weight(int64_t wait_ns, int64_t now) {
    if (wait_ns >= ALWAYS_KEPT)
        return wait_ns;
    adapt_threshold(now);
    int64_t weight_ns = PC_MAX(wait_ns, thinning.threshold_ns);
    if ((int64_t)(xorshift() % (uint64_t)weight_ns) >= wait_ns)
        return 0;
    thinning.kept++;
    return weight_ns;
}

void pc_task_queue_begin(struct pc_spooled_sample sample, int tid, struct pc_buffer labels) {
    struct pc_queued_sample queued = {sample, tid, labels.size, 0};
    size_t size = sizeof queued + PC_IN_WORDS(labels.size);
    open_sample = pc_buffer_reserve(&queue, size) ? queue.size : SIZE_MAX;
    if (open_sample == SIZE_MAX)
        return;
    pc_buffer_add(&queue, &queued, sizeof queued);
    pc_buffer_add(&queue, labels.bytes, labels.size);
    queue.size = open_sample + size;
}

void pc_task_queue_add(const struct pc_await *chain, size_t depth) {
    while (depth-- && open_sample != SIZE_MAX) {
        struct pc_python_frame frame = {chain[depth].code, chain[depth].instruction, 1, true};
        pc_code_mark(frame.code);
        if (pc_buffer_add(&queue, &frame, sizeof frame))
            ((struct pc_queued_sample *)(queue.bytes + open_sample))->depth++;
    }
}

struct pc_buffer pc_task_queue_take(void) {
    struct pc_buffer taken = queue;
    queue = (struct pc_buffer){0};
    return taken;
}
