/* What every allocator's hook does. Each byte has the same chance to be sampled, so a thread counts
 * down the bytes to its next sample, and a free asks whether its block was one.
 *
 * All here runs on the program's threads, inside their allocations. It takes no lock, calls neither
 * Python nor an allocator, and keeps errno. */
#pragma once

#include "capture/arch.h"
#include "heap/blocks.h"

#define PC_SAMPLER_BITS 12

/* A thread's own. It is no thread-local variable, as libc may allocate for one, or abort. */
struct pc_sampler {
    _Alignas(64) _Atomic uintptr_t owner; /* its thread pointer */
    _Atomic uint64_t countdown;
    _Atomic int64_t interval; /* the mean with which that was drawn, or 0 */
    uint64_t random;
    const void *resized; /* the block that an outer hook is resizing */
    int64_t growth;      /* what an inner one has seen of that, or PC_GROWTH_UNKNOWN; else 0 */
    uint32_t python_depth;
    bool is_inside; /* of a hook, which counts the block whatever allocators it goes through */
};

#define PC_GROWTH_UNKNOWN INT64_MIN

extern struct pc_sampler pc_samplers[1 << PC_SAMPLER_BITS];

/* The collector takes these. */
extern struct pc_heap_losses {
    _Atomic int64_t blocks, frees; /* that found no room */
    _Atomic int64_t unseen_frees;  /* blocks whose address was given out again */
} pc_heap_losses;

/* Collector only. With 0 it stops, and forgets the blocks. */
void pc_heap_sample_at(int64_t interval);
bool pc_heap_is_sampled(void);

/* The slow paths of what follows. */
struct pc_sampler *pc_sampler_find(uintptr_t thread, size_t index);
void pc_heap_sample(struct pc_sampler *sampler, const void *block, uint64_t size,
                    const void *caller);
void pc_heap_freed(const void *block, bool was_seen);
void pc_heap_resized(struct pc_sampler *sampler, struct pc_block held, const void *block,
                     uint64_t size);

PC_INLINE size_t pc_sampler_index(uintptr_t thread) {
    return thread * PC_HASH_FACTOR >> (64 - PC_SAMPLER_BITS);
}

PC_INLINE struct pc_sampler *pc_own_sampler(void) {
    uintptr_t thread = pc_thread_pointer();
    size_t index = pc_sampler_index(thread);
    bool is_own = atomic_load_explicit(&pc_samplers[index].owner, memory_order_relaxed) == thread;
    return __builtin_expect(is_own, 1) ? &pc_samplers[index] : pc_sampler_find(thread, index);
}

/* Counts a block before it is made, and is true, if it needs no sample. Its hook can then jump to
 * an allocator that calls no other. */
PC_INLINE bool pc_heap_pass(uint64_t size) {
    uintptr_t thread = pc_thread_pointer();
    struct pc_sampler *sampler = &pc_samplers[pc_sampler_index(thread)];
    uint64_t left = atomic_load_explicit(&sampler->countdown, memory_order_relaxed);
    if (atomic_load_explicit(&sampler->owner, memory_order_relaxed) != thread || size > left)
        return false;
    atomic_store_explicit(&sampler->countdown, left - size, memory_order_relaxed);
    return true;
}

PC_INLINE void pc_heap_count(struct pc_sampler *sampler, const void *block, uint64_t size) {
    uint64_t left = atomic_load_explicit(&sampler->countdown, memory_order_relaxed);
    if (__builtin_expect(size <= left, 1))
        atomic_store_explicit(&sampler->countdown, left - size, memory_order_relaxed);
    else
        pc_heap_sample(sampler, block, size, __builtin_return_address(0));
}

/* Defines a hook whose parameters include `block`, and which ends in `call`. The block is looked up
 * first, as another thread may get its address at once. With that apart, the hook needs no frame.
 */
#define PC_DEFINE_FREE(name, parameters, arguments, call)                                          \
    PC_HIDDEN_HOOK __attribute__((noinline)) static void name##_sampled parameters {               \
        pc_heap_freed(block, true);                                                                \
        call;                                                                                      \
    }                                                                                              \
    PC_HIDDEN_HOOK static void name parameters {                                                   \
        if (pc_may_be_sampled(block))                                                              \
            name##_sampled arguments;                                                              \
        else                                                                                       \
            call;                                                                                  \
    }

/* For allocators whose `free` can be reached around its hook, as by a pointer from before. */
PC_INLINE void *pc_heap_check_new(void *block) {
    if (pc_may_be_sampled(block))
        pc_heap_freed(block, false);
    return block;
}

/* The body of a hook. `call` gives a block of `size` bytes, or NULL. */
#define PC_RETURN_ALLOCATED(size, call)                                                            \
    struct pc_sampler *sampler = pc_own_sampler();                                                 \
    if (sampler->is_inside)                                                                        \
        return call;                                                                               \
    sampler->is_inside = true;                                                                     \
    void *block = call;                                                                            \
    pc_heap_count(sampler, block, size);                                                           \
    sampler->is_inside = false;                                                                    \
    return block

/* A block that grows keeps its samples, and only its new bytes can get more. One that shrinks
 * keeps a share of its weight. Where the change is unknown, a block that has moved is a new one. */
PC_INLINE void pc_heap_count_resized(struct pc_sampler *sampler, struct pc_block held,
                                     const void *block, uint64_t size) {
    if (held.first_ns)
        pc_heap_resized(sampler, held, block, size);
    if (sampler->growth > 0)
        pc_heap_count(sampler, block, (uint64_t)sampler->growth);
    else if (sampler->growth == PC_GROWTH_UNKNOWN && block != sampler->resized)
        pc_heap_count(sampler, block, size);
    sampler->growth = 0;
}

/* `call` resizes `old`. It may tell the growth, also from an inner hook. */
#define PC_RETURN_RESIZED(old, size, call)                                                         \
    struct pc_sampler *sampler = pc_own_sampler();                                                 \
    if (sampler->is_inside)                                                                        \
        return call;                                                                               \
    sampler->is_inside = true;                                                                     \
    sampler->resized = old;                                                                        \
    sampler->growth = PC_GROWTH_UNKNOWN;                                                           \
    struct pc_block held = pc_may_be_sampled(old) ? pc_block_take(old) : (struct pc_block){0};     \
    void *block = call;                                                                            \
    pc_heap_count_resized(sampler, held, block, size);                                             \
    sampler->is_inside = false;                                                                    \
    return block
