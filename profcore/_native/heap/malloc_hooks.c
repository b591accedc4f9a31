#include "heap/malloc_hooks.h"

#include "heap/sampler.h"

enum {
    MALLOC,
    CALLOC,
    REALLOC,
    FREE,
    USABLE_SIZE,
    POSIX_MEMALIGN,
    ALIGNED_ALLOC,
    MEMALIGN,
    VALLOC,
    PVALLOC,
    FREE_SIZED,
    FREE_ALIGNED_SIZED,
    NEW,
    NEW_ARRAY,
    DELETE,
    DELETE_ARRAY,
    DELETE_SIZED,
    DELETE_ARRAY_SIZED,
    ARROW_MALLOC,
    ARROW_REALLOC,
    ARROW_FREE,
};

#define REAL(index, result, ...)                                                                   \
    ((result (*)(__VA_ARGS__))atomic_load_explicit(&pc_malloc_hooks[index].real,                   \
                                                   memory_order_relaxed))

#define ALLOCATOR(name, index)                                                                     \
    PC_HIDDEN_HOOK static void *name(size_t size) {                                                \
        PC_RETURN_ALLOCATED(size, pc_heap_check_new(REAL(index, void *, size_t)(size)));           \
    }
#define ALLOCATOR_OF_TWO(name, index, size)                                                        \
    PC_HIDDEN_HOOK static void *name(size_t first, size_t second) {                                \
        PC_RETURN_ALLOCATED(                                                                       \
            size, pc_heap_check_new(REAL(index, void *, size_t, size_t)(first, second)));          \
    }
/* It may throw, and it calls no other allocator. */
#define OPERATOR_NEW(name, index)                                                                  \
    PC_HIDDEN_HOOK static void *name(size_t size) {                                                \
        void *made = REAL(index, void *, size_t)(size);                                            \
        PC_RETURN_ALLOCATED(size, pc_heap_check_new(made));                                        \
    }
/* Up to two more arguments pass through in their registers. */
#define DEALLOCATOR(name, index)                                                                   \
    PC_DEFINE_FREE(name, (void *block, size_t second, size_t third), (block, second, third),       \
                   REAL(index, void, void *, size_t, size_t)(block, second, third))

ALLOCATOR(on_malloc, MALLOC)
ALLOCATOR(on_valloc, VALLOC)
ALLOCATOR(on_pvalloc, PVALLOC)
ALLOCATOR_OF_TWO(on_calloc, CALLOC, first *second)
ALLOCATOR_OF_TWO(on_aligned_alloc, ALIGNED_ALLOC, second)
ALLOCATOR_OF_TWO(on_memalign, MEMALIGN, second)
ALLOCATOR_OF_TWO(on_arrow_malloc, ARROW_MALLOC, first)
OPERATOR_NEW(on_new, NEW)
OPERATOR_NEW(on_new_array, NEW_ARRAY)
DEALLOCATOR(on_free, FREE)
DEALLOCATOR(on_free_sized, FREE_SIZED)
DEALLOCATOR(on_free_aligned_sized, FREE_ALIGNED_SIZED)
DEALLOCATOR(on_delete, DELETE)
DEALLOCATOR(on_delete_array, DELETE_ARRAY)
DEALLOCATOR(on_delete_sized, DELETE_SIZED)
DEALLOCATOR(on_delete_array_sized, DELETE_ARRAY_SIZED)
DEALLOCATOR(on_arrow_free, ARROW_FREE)

PC_HIDDEN_HOOK static int on_posix_memalign(void **out, size_t alignment, size_t size) {
    struct pc_sampler *sampler = pc_own_sampler();
    bool was_inside = sampler->is_inside;
    sampler->is_inside = true;
    int error = REAL(POSIX_MEMALIGN, int, void **, size_t, size_t)(out, alignment, size);
    if (!error && !was_inside)
        pc_heap_count(sampler, pc_heap_check_new(*out), size);
    sampler->is_inside = was_inside;
    return error;
}

/* The block of an outer hook, such as Python's, may lie inside this one, after a header. */
PC_INLINE void *resize(struct pc_sampler *sampler, void *old, size_t size) {
    size_t (*usable_size)(void *) = REAL(USABLE_SIZE, size_t, void *);
    size_t before = old && usable_size ? usable_size(old) : 0;
    void *block = REAL(REALLOC, void *, void *, size_t)(old, size);
    if (block && (uintptr_t)sampler->resized - (uintptr_t)old < before &&
        sampler->growth == PC_GROWTH_UNKNOWN)
        sampler->growth = (int64_t)(usable_size(block) - before);
    return block;
}

PC_HIDDEN_HOOK static void *on_realloc(void *old, size_t size) {
    PC_RETURN_RESIZED(old, size, resize(sampler, old, size));
}

PC_HIDDEN_HOOK static void *on_arrow_realloc(void *old, size_t size, size_t alignment) {
    PC_RETURN_RESIZED(old, size,
                      REAL(ARROW_REALLOC, void *, void *, size_t, size_t)(old, size, alignment));
}

#define BESIDE_MALLOC(name, hook) {name, (void *)hook, PC_BESIDE_MALLOC, 0}
#define OWN(name, hook) {name, (void *)hook, PC_IN_ITS_CALLER, 0}

/* libstdc++'s operators call malloc, so only those of an allocator such as jemalloc are hooked. */
struct pc_import_hook pc_malloc_hooks[] = {
    [MALLOC] = BESIDE_MALLOC("malloc", on_malloc),
    [CALLOC] = BESIDE_MALLOC("calloc", on_calloc),
    [REALLOC] = BESIDE_MALLOC("realloc", on_realloc),
    [FREE] = BESIDE_MALLOC("free", on_free),
    [USABLE_SIZE] = BESIDE_MALLOC("malloc_usable_size", NULL),
    [POSIX_MEMALIGN] = BESIDE_MALLOC("posix_memalign", on_posix_memalign),
    [ALIGNED_ALLOC] = BESIDE_MALLOC("aligned_alloc", on_aligned_alloc),
    [MEMALIGN] = BESIDE_MALLOC("memalign", on_memalign),
    [VALLOC] = BESIDE_MALLOC("valloc", on_valloc),
    [PVALLOC] = BESIDE_MALLOC("pvalloc", on_pvalloc),
    [FREE_SIZED] = BESIDE_MALLOC("free_sized", on_free_sized),
    [FREE_ALIGNED_SIZED] = BESIDE_MALLOC("free_aligned_sized", on_free_aligned_sized),
    [NEW] = BESIDE_MALLOC("_Znwm", on_new),
    [NEW_ARRAY] = BESIDE_MALLOC("_Znam", on_new_array),
    [DELETE] = BESIDE_MALLOC("_ZdlPv", on_delete),
    [DELETE_ARRAY] = BESIDE_MALLOC("_ZdaPv", on_delete_array),
    [DELETE_SIZED] = BESIDE_MALLOC("_ZdlPvm", on_delete_sized),
    [DELETE_ARRAY_SIZED] = BESIDE_MALLOC("_ZdaPvm", on_delete_array_sized),
    [ARROW_MALLOC] = OWN("arrow_mi_malloc_aligned", on_arrow_malloc),
    [ARROW_REALLOC] = OWN("arrow_mi_realloc_aligned", on_arrow_realloc),
    [ARROW_FREE] = OWN("arrow_mi_free", on_arrow_free),
};
const size_t pc_malloc_hook_count = PC_LENGTH(pc_malloc_hooks);
