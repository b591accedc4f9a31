#include "cpython/layout.h"

#include "heap/python_hooks.h"

#include "heap/sampler.h"

#define KNOWN_MAX 32
#define POOLED_MAX 512 /* pymalloc's */

struct allocator {
    PyMemAllocatorEx calls;
    size_t pooled; /* blocks from 1 to this many bytes never come from malloc */
};

/* By PyMemAllocatorDomain. What it points at never changes, as a thread may be calling through it.
 */
static const struct allocator *_Atomic below[3];
static _Atomic bool is_hooked, was_removed;

PC_INLINE void free_by(const PyMemAllocatorEx *next, void *block) {
    next->free(next->ctx, block);
}

/* A hook keeps the context of the allocator below it. So a thread that meets a half-written
 * allocator gets a pair that works. */
#define DEFINE_HOOKS(name, domain)                                                                 \
    PC_HIDDEN_HOOK __attribute__((noinline)) static void *name##_any(const PyMemAllocatorEx *next, \
                                                                     size_t size) {                \
        PC_RETURN_ALLOCATED(size, next->malloc(next->ctx, size));                                  \
    }                                                                                              \
    PC_HIDDEN_HOOK static void *name##_malloc(void *Py_UNUSED(context), size_t size) {             \
        const struct allocator *next = below[domain];                                              \
        if (__builtin_expect(size - 1 < next->pooled && pc_heap_pass(size), 1))                    \
            return next->calls.malloc(next->calls.ctx, size);                                      \
        return name##_any(&next->calls, size);                                                     \
    }                                                                                              \
    PC_HIDDEN_HOOK static void *name##_calloc(void *Py_UNUSED(context), size_t count,              \
                                              size_t size) {                                       \
        const PyMemAllocatorEx *next = &below[domain]->calls;                                      \
        PC_RETURN_ALLOCATED(count * size, next->calloc(next->ctx, count, size));                   \
    }                                                                                              \
    PC_HIDDEN_HOOK static void *name##_realloc(void *Py_UNUSED(context), void *old, size_t size) { \
        const PyMemAllocatorEx *next = &below[domain]->calls;                                      \
        PC_RETURN_RESIZED(old, size, next->realloc(next->ctx, old, size));                         \
    }                                                                                              \
    PC_DEFINE_FREE(name##_free, (void *context, void *block), (context, block),                    \
                   ((void)context, free_by(&below[domain]->calls, block)))
#define HOOKS(name) {NULL, name##_malloc, name##_calloc, name##_realloc, name##_free}

DEFINE_HOOKS(on_mem, PYMEM_DOMAIN_MEM)
DEFINE_HOOKS(on_object, PYMEM_DOMAIN_OBJ)
/* Elsewhere, the raw allocator is malloc, which has hooks of its own. */
#if defined(Py_GIL_DISABLED) && PC_PYTHON_SINCE(15)
#define HOOKS_RAW
DEFINE_HOOKS(on_raw, PYMEM_DOMAIN_RAW)
#endif

static const struct domain {
    PyMemAllocatorDomain id;
    PyMemAllocatorEx hooks;
} domains[] = {
    {PYMEM_DOMAIN_MEM, HOOKS(on_mem)},
    {PYMEM_DOMAIN_OBJ, HOOKS(on_object)},
#ifdef HOOKS_RAW
    {PYMEM_DOMAIN_RAW, HOOKS(on_raw)},
#endif
};

#define EACH_DOMAIN(name)                                                                          \
    for (const struct domain *name = domains; name < domains + PC_LENGTH(domains); name++)

static PyMemAllocatorEx top_of(const struct domain *domain) {
    PyMemAllocatorEx top;
    PyMem_GetAllocator(domain->id, &top);
    return top;
}

/* NULL when there have been too many. */
static const struct allocator *lasting_copy(struct allocator allocator) {
    static struct {
        struct allocator allocator;
        _Atomic bool is_taken, is_filled;
    } known[KNOWN_MAX];
    for (size_t i = 0; i < KNOWN_MAX; i++) {
        if (!atomic_exchange(&known[i].is_taken, true)) {
            known[i].allocator = allocator;
            known[i].is_filled = true;
        }
        if (known[i].is_filled && !memcmp(&known[i].allocator, &allocator, sizeof allocator))
            return &known[i].allocator;
    }
    return NULL;
}

/* Ask before any hook is in place, as the name is of all domains together. */
static size_t pooled_size(void) {
    const char *name = _PyMem_GetCurrentAllocatorName();
    return name && (!strcmp(name, "pymalloc") || !strcmp(name, "mimalloc")) ? POOLED_MAX : 0;
}

static bool install(const struct domain *domain, size_t pooled) {
    PyMemAllocatorEx top = top_of(domain), hooks = domain->hooks;
    if (top.malloc == hooks.malloc || top.calloc == hooks.calloc || top.realloc == hooks.realloc ||
        top.free == hooks.free)
        return true;
    const struct allocator *copy =
        lasting_copy((struct allocator){top, domain->id == PYMEM_DOMAIN_RAW ? 0 : pooled});
    if (!copy)
        return false;
    was_removed |= is_hooked;
    below[domain->id] = copy;
    hooks.ctx = top.ctx;
    PyMem_SetAllocator(domain->id, &hooks);
    return true;
}

/* Only a call shows whether ours are somewhere below another tool's. */
static bool is_reached(const struct domain *domain) {
    PyMemAllocatorEx top = top_of(domain);
    if (top.malloc == domain->hooks.malloc)
        return true;
    struct pc_sampler *sampler = pc_own_sampler();
    void *block = is_hooked ? top.malloc(top.ctx, 1) : NULL;
    if (!block)
        return false;
    sampler->resized = NULL;
    void *resized = top.realloc(top.ctx, block, 1);
    top.free(top.ctx, resized ? resized : block);
    return sampler->resized;
}

void pc_python_hooks_ensure(void) {
    bool has_all = true;
    size_t pooled = pooled_size();
    EACH_DOMAIN(domain) {
        has_all &= is_reached(domain) || install(domain, pooled);
    }
    is_hooked = has_all;
}

bool pc_python_hooks_try(void) {
    if (!_PyMem_GetCurrentAllocatorName()) /* They are not CPython's own. */
        return is_hooked;
    bool has_all = true;
    size_t pooled = pooled_size();
    EACH_DOMAIN(domain) {
        has_all &= install(domain, pooled);
    }
    return is_hooked = has_all;
}

void pc_python_hooks_remove(void) {
    if (!is_hooked)
        return;
    bool is_on_top = true;
    EACH_DOMAIN(domain) {
        is_on_top &= top_of(domain).malloc == domain->hooks.malloc;
    }
    EACH_DOMAIN(domain) {
        if (is_on_top)
            PyMem_SetAllocator(domain->id, (PyMemAllocatorEx *)&below[domain->id]->calls);
    }
    is_hooked = !is_on_top;
}

bool pc_python_hooks_were_removed(void) {
    return atomic_exchange(&was_removed, false);
}
