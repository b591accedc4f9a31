/* Functions without unwind tables or frame pointers. The first two work wherever they are copied.
 */
#include <string.h>
#include <sys/mman.h>

#define KERNEL(name, words)                                                                        \
    __attribute__((section(#name), noinline)) void name##_code(long count, void (*callee)(long)) { \
        volatile long cells[words];                                                                \
        for (cells[0] = 0; cells[0] < count; cells[0]++)                                           \
            cells[words - 1] = cells[0];                                                           \
        callee(count);                                                                             \
        cells[0] = 0;                                                                              \
    }                                                                                              \
    extern const char __start_##name[], __stop_##name[];

/* Their instructions differ only in the size of the frame. */
KERNEL(small, 40)
KERNEL(large, 80)

void leaf_code(long count) {
    for (volatile long i = 0; i < count; i++) {
    }
}

static void *copy(void *place, const char *start, const char *stop) {
    char *code = mmap(place, 4096, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);
    memcpy(code, start, (size_t)(stop - start));
    mprotect(code, 4096, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(code, code + 4096);
    return code;
}

void *generate(void *place, int is_large) {
    return is_large ? copy(place, __start_large, __stop_large)
                    : copy(place, __start_small, __stop_small);
}
