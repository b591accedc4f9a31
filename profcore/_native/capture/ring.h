/* A lock-free queue from any thread's signal handler to the collector. */
#pragma once

#include "base/common.h"

struct pc_ring {
    uint8_t *bytes;
    uint64_t size; /* a power of two */
    uint64_t salt;
    _Alignas(64) _Atomic uint64_t head; /* positions only grow */
    _Alignas(64) _Atomic uint64_t tail;
    uint64_t touched; /* how far the drained items have ever reached */
};

/* Before any signal. */
bool pc_ring_create(struct pc_ring *ring, size_t size);

/* Signal-safe, any thread. NULL when the ring is full. */
void *pc_ring_reserve(struct pc_ring *ring, size_t size);
/* Signal-safe. Call one of the two for each reserved item. */
void pc_ring_publish(void *item);
void pc_ring_abandon(void *item);
/* Signal-safe. Whether the collector should come early. */
bool pc_ring_is_filling(const struct pc_ring *ring);

/* Collector only. Visits what is published before `end`, a past value of `head`, in order.
 * A item whose writer was preempted waits for a later call. Returns the number of visits. */
size_t pc_ring_drain(struct pc_ring *ring, uint64_t end, void (*visit)(const void *item));
