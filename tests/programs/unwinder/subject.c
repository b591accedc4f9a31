/* The code that gets unwound. Each function calls only the one above it, and no call is a
 * tail call, so the name of the leaf decides what the whole stack must be. */
#include <alloca.h>
#include <stdlib.h>

#define KEPT __attribute__((noinline))
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")

typedef void (*callback)(void);

/* Exported, so that the call goes through the PLT. */
KEPT long leaf(long n) {
    for (int i = 0; i < 2; i++)
        USE(n + i);
    return n;
}

static KEPT long saves_registers(long n, callback innermost) {
    long a = n + 1, b = n + 2, c = n + 3, d = n + 4, e = n + 5, f = n + 6;
    __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "+r"(e), "+r"(f));
    n = leaf(n);
    if (innermost)
        innermost();
    return n + (a ^ b) + (c ^ d) + (e ^ f);
}

static KEPT long grows_its_frame(long n, callback innermost) {
    USE(alloca(16 + (size_t)n));
    return saves_registers(n, innermost) + 1;
}

static KEPT long realigns_its_frame(long n, callback innermost) {
    _Alignas(64) char aligned[64];
    USE(aligned);
    USE(alloca(16 + (size_t)n));
    return grows_its_frame(n, innermost) + 1;
}

static KEPT long has_a_big_frame(long n, callback innermost) {
    char big[3000];
    USE(big);
    if (n < 0)
        abort();
    return realigns_its_frame(n, innermost) + 1;
}

KEPT long outer(long n, callback innermost) {
    return has_a_big_frame(n, innermost) + 1;
}

KEPT long recurse(long depth, callback innermost) {
    if (depth == 0)
        innermost();
    else
        USE(recurse(depth - 1, innermost));
    return depth;
}

/* For a constructor, which runs before the program can hand over anything. */
extern void before_main(void) __attribute__((weak));

__attribute__((constructor)) static void constructor(void) {
    if (before_main)
        before_main();
    USE(0);
}
