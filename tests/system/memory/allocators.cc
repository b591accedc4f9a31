// Allocates in every way that C and C++ have. Its callers know the true amounts.
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <malloc.h>
#include <new>
#include <pthread.h>
#include <sys/mman.h>
#include <time.h>

namespace {

struct Held {
    void *block;
    void (*release)(void *);
} held[1 << 20];
size_t held_count;
volatile size_t too_much = SIZE_MAX / 4;

void by_free(void *block) {
    free(block);
}

void by_delete(void *block) {
    delete[] (char *)block;
}

void *aligned(size_t size) {
    void *block = nullptr;
    return posix_memalign(&block, 64, size) ? nullptr : block;
}

void *duplicated(size_t size) {
    static char text[1 << 16];
    memset(text, 'x', size - 1);
    return strndup(text, size - 1);
}

// In steps, of which some move the block.
void *grown(size_t size) {
    void *block = nullptr;
    for (size_t step = 1; step <= 8; step++)
        block = realloc(block, size * step / 8);
    return block;
}

} // namespace

#define HOLDER(name, call, release)                                                                \
    void name(size_t count, size_t size) {                                                         \
        while (count--)                                                                            \
            held[held_count++] = {call, release};                                                  \
    }

extern "C" {

HOLDER(via_malloc, malloc(size), by_free)
HOLDER(via_calloc, calloc(size / 8, 8), by_free)
HOLDER(via_realloc, grown(size), by_free)
HOLDER(via_reallocarray, reallocarray(nullptr, size / 8, 8), by_free)
HOLDER(via_posix_memalign, aligned(size), by_free)
HOLDER(via_aligned_alloc, aligned_alloc(64, size), by_free)
HOLDER(via_memalign, memalign(64, size), by_free)
HOLDER(via_valloc, valloc(size), by_free)
HOLDER(via_strndup, duplicated(size), by_free)
HOLDER(via_new, new char[size], by_delete)

void shrink_all(size_t size) {
    for (size_t i = 0; i < held_count; i++)
        held[i].block = realloc(held[i].block, size);
}

void release_all() {
    while (held_count) {
        held_count--;
        held[held_count].release(held[held_count].block);
    }
}

void churn(size_t count, size_t size) {
    while (count--) {
        void *volatile block = malloc(size);
        free(block);
    }
}

// An allocator that no hook can see.
void *map_and_touch(size_t size, size_t touched) {
    void *start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memset(start, 1, touched);
}

void hold_in_thread(size_t count, size_t size) {
    pthread_t thread;
    size_t order[] = {count, size};
    auto work = [](void *order) -> void * {
        via_malloc(((size_t *)order)[0], ((size_t *)order)[1]);
        return nullptr;
    };
    pthread_create(&thread, nullptr, work, order);
    pthread_join(thread, nullptr);
}

// Not by malloc, whose address is a stub in an executable that is not position-independent.
bool is_hooked() {
    return (void *)valloc != dlsym(RTLD_DEFAULT, "valloc");
}

long count_changes_of_errno(size_t count, size_t size) {
    volatile int *error = &errno;
    long changes = 0;
    while (count--) {
        *error = EDOM;
        void *volatile block = malloc(size);
        block = realloc(block, 2 * size);
        free(block);
        changes += *error != EDOM;
    }
    return changes;
}

// It keeps a block of `size` bytes, which has failed to grow.
bool fails_as_ever(size_t size) {
    via_malloc(1, size);
    void *volatile block = nullptr;
    void *untouched = &untouched;
    errno = 0;
    bool as_ever = !(block = malloc(too_much)) && errno == ENOMEM;
    errno = 0;
    as_ever &= !(block = calloc(too_much, too_much)) && errno == ENOMEM;
    errno = 0;
    as_ever &= !(block = realloc(held[held_count - 1].block, too_much)) && errno == ENOMEM;
    as_ever &= posix_memalign(&untouched, 3, size) == EINVAL && untouched == &untouched;
    try {
        block = new char[too_much];
    } catch (const std::bad_alloc &) {
        return as_ever;
    }
    return false;
}

// The calls that a signal would interrupt, in a thread that keeps touching new pages.
long count_interruptions(int rounds) {
    long interrupted = 0;
    while (rounds--) {
        timespec nap{0, 20000};
        munmap(map_and_touch(1 << 18, 1 << 18), 1 << 18);
        interrupted += nanosleep(&nap, nullptr) != 0;
    }
    return interrupted;
}
}
