#include "heap/sampler.h"

#include <errno.h>
#include <string.h>

#include "base/fork_reset.h"
#include "base/futex.h"
#include "capture/stacks.h"
#include "capture/task_tag.h"
#include "capture/wake.h"
#include "heap/churn.h"
#include "heap/poisson.h"
#include "spool/control.h"
#include "spool/spool.h"

#define PROBES 16
#define IDLE_COUNTDOWN (1024 * 1024)
/* A burst can outrun the collector, and then waits for it: but only once if it does not move. */
#define PATIENCE (250 * PC_MILLISECOND)
#define NAP (100 * PC_MICROSECOND)
/* The kernel may kill for a block this large, so it is written at once. */
#define URGENT_WEIGHT (32 * 1024 * 1024)
#define URGENT_INTERVAL (10 * PC_MILLISECOND)

struct pc_sampler pc_samplers[1 << PC_SAMPLER_BITS];
struct pc_heap_losses pc_heap_losses;

static struct heap {
    _Atomic int64_t interval, started_ns, last_ns, urged_ns;
    _Atomic uint64_t stuck_at; /* the ring's tail plus 1, when a wait was last given up */
} heap;
static _Atomic bool has_samplers;

/* The samplers of threads that have ended stay, so one may have to be taken over. Should its owner
 * live, the two share it for one allocation. */
struct pc_sampler *pc_sampler_find(uintptr_t thread, size_t index) {
    for (size_t i = 0; i < PROBES; i++) {
        struct pc_sampler *sampler = &pc_samplers[(index + i) % PC_LENGTH(pc_samplers)];
        uintptr_t owner = sampler->owner;
        if (owner == thread)
            return sampler;
        if (!owner && atomic_compare_exchange_strong(&sampler->owner, &owner, thread)) {
            has_samplers = true;
            return sampler;
        }
    }
    pc_samplers[index].owner = thread;
    return &pc_samplers[index];
}

void pc_heap_sample_at(int64_t interval) {
    if (!heap.interval)
        heap.started_ns = pc_now();
    heap.interval = interval;
    for (size_t i = 0; interval && has_samplers && i < PC_LENGTH(pc_samplers); i++)
        if (pc_samplers[i].owner) {
            pc_samplers[i].interval = 0;
            pc_samplers[i].countdown = 0;
        }
    if (!interval)
        pc_blocks_clear();
}

bool pc_heap_is_sampled(void) {
    return heap.interval;
}

/* A child that no hook has seen, as of a bare clone, has all of this but the ring. */
static bool has_ring(void) {
    return heap.interval && syscall(SYS_getpid) == pc_wake.pid;
}

/* Until at most this many quarters of the ring are taken. */
static bool await_room(unsigned quarters) {
    int64_t deadline_ns = 0;
    for (;;) {
        uint64_t tail = pc_captures.tail;
        if (pc_captures.head - tail <= pc_captures.size / 4 * quarters)
            return true;
        if (heap.stuck_at == tail + 1)
            return false;
        deadline_ns = deadline_ns ? deadline_ns : pc_now() + PATIENCE;
        if (pc_now() > deadline_ns) {
            heap.stuck_at = tail + 1;
            return false;
        }
        pc_wake_collector();
        pc_futex_wait(&(uint32_t){0}, 0, NAP);
    }
}

/* Samples leave half of the ring alone, so this finds room long after they have stopped. */
static void write_free(struct pc_block block) {
    if (!has_ring() || block.first_ns < heap.started_ns)
        return;
    int64_t now = pc_now();
    pc_churn_count_free(block, heap.interval, now);
    await_room(3);
    struct pc_free_item *item = pc_ring_reserve(&pc_captures, sizeof *item);
    if (!item) {
        pc_heap_losses.frees++;
        return;
    }
    *item = (struct pc_free_item){PC_ITEM_FREE, {PC_MAX(now, block.first_ns + 1), block.first_ns}};
    pc_ring_publish(item);
}

void pc_heap_freed(const void *address, bool was_seen) {
    struct pc_block block = pc_block_take(address);
    if (!block.first_ns)
        return;
    int saved_errno = errno;
    pc_heap_losses.unseen_frees += !was_seen && block.first_ns >= heap.started_ns;
    write_free(block);
    errno = saved_errno;
}

/* No two samples of a process have the same. */
static int64_t unique_time(int64_t now) {
    int64_t last_ns = heap.last_ns;
    while (!atomic_compare_exchange_weak(&heap.last_ns, &last_ns, PC_MAX(now, last_ns + 1))) {
    }
    return PC_MAX(now, last_ns + 1);
}

/* Its frame is the innermost of the copy. */
PC_HIDDEN_HOOK __attribute__((noinline)) static bool write_block(struct pc_sampler *sampler,
                                                                 struct pc_spooled_block record) {
    struct pc_registers registers;
    pc_registers_here(&registers);
    struct pc_stack_delta delta = {.baseline = -1};
    struct pc_capture *capture = pc_capture_stacks(pc_own_slot(), &registers, record.time_ns,
                                                   &sampler->python_depth, &delta);
    if (capture) {
        capture->kind = PC_ITEM_BLOCK;
        capture->has_stack = true;
        capture->block = record;
        capture->block.task = pc_task_tag_sample(pc_own_task_tag());
        pc_ring_publish(capture);
    }
    pc_delta_release(&delta);
    return capture;
}

/* Adds a sample to the block at `address`, which has one already if it has grown. */
PC_HIDDEN_HOOK static void add_sample(struct pc_sampler *sampler, const void *address,
                                      uint32_t site, struct pc_spooled_block record) {
    record.tid = (uint32_t)pc_tid();
    if (!has_ring() || record.tid == (uint32_t)pc_wake.tid || !pc_control_take_sample(pc_now()))
        return;
    bool has_room = pc_spool_has_room() && await_room(2);
    if (sampler->growth <= 0)
        pc_heap_freed(address, false);
    struct pc_block block = pc_block_take(address);
    record.time_ns = unique_time(pc_now());
    record.first_ns = block.first_ns ? block.first_ns : record.time_ns;
    struct pc_block more = {record.first_ns, block.weight + (record.weight << record.thinning),
                            (uint16_t)site, record.thinning};
    if (!has_room || !pc_block_put(address, more) || !write_block(sampler, record)) {
        pc_block_take(address);
        pc_heap_losses.blocks++;
        pc_heap_losses.frees += block.first_ns && !pc_block_put(address, block);
    }
    bool is_urgent =
        record.weight >= URGENT_WEIGHT && record.time_ns - heap.urged_ns > URGENT_INTERVAL;
    if (is_urgent)
        heap.urged_ns = record.time_ns;
    if (is_urgent || pc_ring_is_filling(&pc_captures))
        pc_wake_collector();
}

/* Returns the mean of the draw that the block has used up, or 0 if it is not sampled after all. */
static int64_t draw(struct pc_sampler *sampler, uint64_t size) {
    int64_t used = sampler->interval, interval = sampler->interval = heap.interval;
    if (!interval) {
        sampler->countdown = IDLE_COUNTDOWN;
        return 0;
    }
    if (!used) {
        sampler->random = (uint64_t)pc_now() * PC_HASH_FACTOR ^ sampler->owner;
        used = size > pc_poisson_gap(&sampler->random, interval) ? interval : 0;
    }
    sampler->countdown = pc_poisson_gap(&sampler->random, interval);
    return used;
}

PC_HIDDEN_HOOK void pc_heap_sample(struct pc_sampler *sampler, const void *block, uint64_t size,
                                   const void *caller) {
    int saved_errno = errno;
    int64_t interval = draw(sampler, size);
    if (interval && block) {
        uint32_t site = pc_churn_site(caller, size);
        unsigned thinning = pc_churn_thinning(site, pc_now());
        if (!pc_random_below(&sampler->random, INT64_C(1) << thinning))
            add_sample(sampler, block, site,
                       (struct pc_spooled_block){.weight = pc_poisson_weight(size, interval),
                                                 .size = (int64_t)size,
                                                 .kind = PC_BLOCK_NEW,
                                                 .thinning = (uint16_t)thinning});
    }
    errno = saved_errno;
}

/* A share that is under the interval is kept by chance, so that small blocks do not pile up. */
PC_HIDDEN_HOOK static void shrink(struct pc_sampler *sampler, struct pc_block held,
                                  const void *block, int64_t size) {
    int64_t share = (int64_t)((__int128)held.weight * size / (size - sampler->growth));
    int64_t interval = heap.interval;
    if (interval && pc_random_below(&sampler->random, interval) < share)
        add_sample(sampler, block, held.site,
                   (struct pc_spooled_block){
                       .weight = PC_MAX(share, interval), .size = size, .kind = PC_BLOCK_SHRUNK});
}

PC_HIDDEN_HOOK void pc_heap_resized(struct pc_sampler *sampler, struct pc_block held,
                                    const void *block, uint64_t size) {
    int saved_errno = errno;
    bool has_failed = !block && size, is_known = sampler->growth != PC_GROWTH_UNKNOWN;
    if (has_failed || (is_known ? sampler->growth >= 0 : block == sampler->resized)) {
        pc_heap_losses.frees += !pc_block_put(has_failed ? sampler->resized : block, held);
    } else {
        write_free(held);
        if (is_known)
            shrink(sampler, held, block, (int64_t)size);
    }
    errno = saved_errno;
}

/* Other threads may have been inside their hooks, and new ones get the same pointers. */
PC_RESET_AFTER_FORK(heap) {
    heap = (struct heap){0};
    pc_heap_losses = (struct pc_heap_losses){0};
    if (atomic_exchange(&has_samplers, false))
        memset(pc_samplers, 0, sizeof pc_samplers);
}
