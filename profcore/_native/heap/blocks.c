#include "heap/blocks.h"

#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/table.h"

/* A block is in the first level whose bucket had room, and each level has four times the buckets of
 * the one before. So nothing ever moves, and a small heap takes little memory. */
#define LEVELS 6
#define FIRST_BUCKETS 2048
#define WAYS 8
#define BEING_PUT 1

struct bucket {
    _Atomic uintptr_t addresses[WAYS];
    struct pc_block blocks[WAYS];
};

_Atomic uint8_t pc_block_filter[PC_BLOCK_FILTER_SIZE];
static struct bucket *_Atomic levels[LEVELS];

static size_t buckets_in(int level) {
    return (size_t)FIRST_BUCKETS << 2 * level;
}

static struct bucket *bucket_of(const void *address, int level) {
    return &levels[level][pc_hash((uintptr_t)address, 0) % buckets_in(level)];
}

/* Not sparse in the sense of base/sparse.h: a forked child may free before its reset has run. */
static bool has_level(int level) {
    if (levels[level])
        return true;
    size_t size = buckets_in(level) * sizeof(struct bucket);
    long made = syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);
    if (made == -1)
        return false;
    syscall(SYS_madvise, made, size, MADV_NOHUGEPAGE);
    if (!atomic_compare_exchange_strong(&levels[level], &(struct bucket *){0},
                                        (struct bucket *)made))
        syscall(SYS_munmap, made, size);
    return true;
}

static void count(const void *address, int change) {
    _Atomic uint8_t *counter = pc_block_count(address);
    for (uint8_t old = *counter; old < UINT8_MAX;)
        if (atomic_compare_exchange_weak(counter, &old, (uint8_t)(old + change)))
            return;
}

bool pc_block_put(const void *address, struct pc_block block) {
    for (int level = 0; level < LEVELS && has_level(level); level++) {
        struct bucket *bucket = bucket_of(address, level);
        for (int way = 0; way < WAYS; way++) {
            _Atomic uintptr_t *place = &bucket->addresses[way];
            if (*place || !atomic_compare_exchange_strong(place, &(uintptr_t){0}, BEING_PUT))
                continue;
            bucket->blocks[way] = block;
            count(address, 1);
            *place = (uintptr_t)address;
            return true;
        }
    }
    return false;
}

static bool empty(_Atomic uintptr_t *place, uintptr_t address) {
    bool was_there = address > BEING_PUT && atomic_compare_exchange_strong(place, &address, 0);
    if (was_there)
        count((const void *)address, -1);
    return was_there;
}

struct pc_block pc_block_take(const void *address) {
    for (int level = 0; address && level < LEVELS && levels[level]; level++) {
        struct bucket *bucket = bucket_of(address, level);
        for (int way = 0; way < WAYS; way++) {
            if (bucket->addresses[way] != (uintptr_t)address)
                continue;
            struct pc_block block = bucket->blocks[way];
            if (empty(&bucket->addresses[way], (uintptr_t)address))
                return block;
        }
    }
    return (struct pc_block){0};
}

void pc_blocks_clear(void) {
    for (int level = 0; level < LEVELS && levels[level]; level++)
        for (struct bucket *each = levels[level]; each < levels[level] + buckets_in(level); each++)
            for (int way = 0; way < WAYS; way++)
                empty(&each->addresses[way], each->addresses[way]);
}

/* Those blocks are the parent's. */
PC_RESET_AFTER_FORK(blocks) {
    if (levels[0])
        memset(pc_block_filter, 0, sizeof pc_block_filter);
    for (int level = 0; level < LEVELS && levels[level]; level++)
        syscall(SYS_munmap, atomic_exchange(&levels[level], NULL),
                buckets_in(level) * sizeof(struct bucket));
}
