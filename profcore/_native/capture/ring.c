#include "capture/ring.h"

#include "base/clock.h"
#include "base/sparse.h"

#define ALIGNMENT 64
/* An empty ring starts over once it is this far in, so that few of its pages are ever touched. */
#define REWIND_AFTER (256 * 1024)

enum state { WRITING, PUBLISHED, SPENT };

struct header {
    _Atomic uint64_t stamp; /* tells this lap's header from the bytes of an earlier lap */
    uint32_t size;
    _Atomic uint32_t state;
};

bool pc_ring_create(struct pc_ring *ring, size_t size) {
    void *bytes = pc_map_sparse(size);
    if (!bytes)
        return false;
    *ring = (struct pc_ring){.bytes = bytes, .size = size};
    ring->salt = (uint64_t)pc_now() * PC_HASH_FACTOR | 1;
    return true;
}

static struct header *header_at(const struct pc_ring *ring, uint64_t position) {
    return (struct header *)(ring->bytes + (position & (ring->size - 1)));
}

static struct header *lay_header(struct pc_ring *ring, uint64_t position, uint64_t size,
                                 enum state state) {
    struct header *header = header_at(ring, position);
    header->size = (uint32_t)size;
    atomic_store_explicit(&header->state, state, memory_order_relaxed);
    atomic_store_explicit(&header->stamp, position ^ ring->salt, memory_order_release);
    return header;
}

/* Writers claim bytes by moving `head`, and only then write the item's header, so the reader may
 * meet old bytes there: the stamp tells. An item never wraps; spent padding fills the lap's end. */
void *pc_ring_reserve(struct pc_ring *ring, size_t size) {
    size = (sizeof(struct header) + size + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    uint64_t head = atomic_load(&ring->head), padding;
    do {
        uint64_t until_wrap = ring->size - (head & (ring->size - 1));
        padding = size > until_wrap ? until_wrap : 0;
        if ((int64_t)(head + padding + size - atomic_load(&ring->tail)) > (int64_t)ring->size)
            return NULL;
    } while (!atomic_compare_exchange_weak(&ring->head, &head, head + padding + size));
    if (padding)
        lay_header(ring, head, padding, SPENT);
    return lay_header(ring, head + padding, size, WRITING) + 1;
}

void pc_ring_publish(void *item) {
    atomic_store_explicit(&((struct header *)item - 1)->state, PUBLISHED, memory_order_release);
}

void pc_ring_abandon(void *item) {
    atomic_store_explicit(&((struct header *)item - 1)->state, SPENT, memory_order_release);
}

bool pc_ring_is_filling(const struct pc_ring *ring) {
    uint64_t tail = atomic_load(&ring->tail);
    return atomic_load(&ring->head) - tail > ring->size / 4;
}

static void rewind_if_empty(struct pc_ring *ring, uint64_t tail) {
    uint64_t offset = tail & (ring->size - 1), next_lap = tail - offset + ring->size;
    if (offset >= REWIND_AFTER && atomic_compare_exchange_strong(&ring->head, &tail, next_lap))
        atomic_store(&ring->tail, next_lap);
}

size_t pc_ring_drain(struct pc_ring *ring, uint64_t end, void (*visit)(const void *item)) {
    size_t visits = 0;
    uint64_t tail = atomic_load(&ring->tail);
    for (uint64_t position = tail; position < end;) {
        struct header *header = header_at(ring, position);
        if (atomic_load_explicit(&header->stamp, memory_order_acquire) != (position ^ ring->salt))
            break;
        enum state state = atomic_load_explicit(&header->state, memory_order_acquire);
        if (state == PUBLISHED) {
            visit(header + 1);
            atomic_store_explicit(&header->state, SPENT, memory_order_relaxed);
            visits++;
        }
        ring->touched = PC_MAX(ring->touched, (position & (ring->size - 1)) + header->size);
        bool frees_room = position == tail && state != WRITING;
        position += header->size;
        if (frees_room)
            atomic_store(&ring->tail, tail = position);
    }
    rewind_if_empty(ring, tail);
    return visits;
}
