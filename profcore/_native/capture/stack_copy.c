#include "capture/stack_copy.h"

#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "base/clock.h"

/* No function tells a signal handler where its thread's stack is, but libc keeps that in the
 * thread's descriptor, as an address and a size side by side. Calibration finds them by comparing
 * one thread's descriptor with what pthread_getattr_np says of it. This is exact where the list of
 * mappings is not: that merges neighbours, and hides guard regions. */
enum descriptor_style {
    UNKNOWN,
    BLOCK_SIZE_GUARD, /* glibc: the lowest address, the size, then the size of the guard in it */
    TOP_SIZE,         /* musl */
};

#define DESCRIPTOR_WORDS 512

static enum descriptor_style style;
static size_t descriptor_word;
static uint64_t page_size, main_top;
static _Atomic uint64_t main_low;

struct pc_stack_span pc_stack_span(struct pc_stack_range stack, uint64_t sp, size_t red_zone) {
    if (sp < stack.low || sp >= stack.top)
        return (struct pc_stack_span){.address = sp, .fit = PC_STACK_OUTSIDE};
    uint64_t start = sp - PC_MIN(red_zone, sp - stack.low);
    if (stack.top - start > PC_STACK_COPY_MAX)
        return (struct pc_stack_span){start, PC_STACK_COPY_MAX, PC_STACK_TRUNCATED};
    return (struct pc_stack_span){start, stack.top - start, PC_STACK_WHOLE};
}

static void find_stack_in_descriptor(uint64_t low, uint64_t size) {
    const uint64_t *words = (const uint64_t *)pthread_self();
    /* The descriptor ends the stack's mapping, so nothing past that page may be read. */
    uint64_t end = PC_MAX(low + size, ((uint64_t)words | (page_size - 1)) + 1);
    size_t count = PC_MIN(DESCRIPTOR_WORDS, (end - (uint64_t)words) / sizeof *words);
    for (size_t i = 0; i + 2 < count && style == UNKNOWN; i++) {
        descriptor_word = i;
        if (words[i] + words[i + 2] == low && words[i] + words[i + 1] == low + size)
            style = BLOCK_SIZE_GUARD;
        else if (words[i] == low + size && words[i + 1] == size)
            style = TOP_SIZE;
    }
}

void pc_stack_calibrate(void) {
    if (main_top)
        return;
    page_size = getauxval(AT_PAGESZ);
    /* The kernel lays these bytes on the first stack, above all frames. */
    main_top = getauxval(AT_RANDOM) & ~UINT64_C(15);
    main_low = main_top & ~(page_size - 1);

    pthread_attr_t attributes;
    void *low;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes))
        return;
    if (!pthread_attr_getstack(&attributes, &low, &size))
        find_stack_in_descriptor((uint64_t)low, size);
    pthread_attr_destroy(&attributes);
}

/* The kernel keeps a gap below the main stack, so whatever reaches its top without a hole is
 * part of it, whatever the limit on its size. msync fails on a hole, and does nothing else. */
static struct pc_stack_range main_stack(uint64_t sp) {
    uint64_t low = main_low, page = sp & ~(page_size - 1);
    if (page < low && syscall(SYS_msync, page, low - page, MS_ASYNC) == 0)
        main_low = low = page;
    return (struct pc_stack_range){low, main_top};
}

struct pc_stack_range pc_own_stack(uint64_t sp) {
    uint64_t self = (uint64_t)pthread_self();
    const uint64_t *word = (const uint64_t *)self + descriptor_word;
    if (style == UNKNOWN || !word[0])
        return main_stack(sp);
    if (style == TOP_SIZE)
        return (struct pc_stack_range){word[0] - word[1], word[0]};
    return (struct pc_stack_range){word[0] + word[2], PC_MIN(self, word[0] + word[1])};
}

typedef uint64_t vector __attribute__((vector_size(16), aligned(1), may_alias));

/* The empty assembly keeps the compiler from turning a loop back into memcpy. */
void pc_stack_copy(uint8_t *out, uint64_t address, size_t size) {
    const uint8_t *in = (const uint8_t *)address;
    size_t done = 0;
    for (; done + 4 * sizeof(vector) <= size; done += 4 * sizeof(vector)) {
        const vector *from = (const vector *)(in + done);
        vector *to = (vector *)(out + done);
        to[0] = from[0], to[1] = from[1], to[2] = from[2], to[3] = from[3];
        __asm__ volatile("" ::: "memory");
    }
    for (; done < size; done++) {
        out[done] = in[done];
        __asm__ volatile("" ::: "memory");
    }
}

bool pc_stack_differs(uint64_t address, const uint8_t *bytes, size_t size) {
    const vector *a = (const vector *)address, *b = (const vector *)bytes;
    vector bits = {0};
    for (size_t i = 0; i < size / sizeof(vector); i += 4)
        bits |=
            (a[i] ^ b[i]) | (a[i + 1] ^ b[i + 1]) | (a[i + 2] ^ b[i + 2]) | (a[i + 3] ^ b[i + 3]);
    return bits[0] | bits[1];
}
