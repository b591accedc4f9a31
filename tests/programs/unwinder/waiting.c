/* A subject for aarch64, in which leaves "wait" in the ways that VARIANT names. */
#include <alloca.h>
#include <stdlib.h>
#include <string.h>

#define KEPT __attribute__((noinline))
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")

/* A leaf in another module, as libc's `syscall` is. */
void sample_here(void);

static KEPT void own_leaf(void) {
    __asm__ volatile("brk 0" ::: "memory");
}

static KEPT void calls_own_leaf(void) {
    own_leaf();
    USE(0);
}

KEPT void calls_through_plt(void) {
    char room[200];
    USE(room);
    sample_here();
    USE(0);
}

static KEPT void jumps_to_caller(void) {
    USE(0);
    calls_own_leaf();
}

static KEPT void jumps_to_leaf(void) {
    USE(0);
    own_leaf();
}

static KEPT void calls_a_jump(void) {
    jumps_to_leaf();
    USE(0);
}

static KEPT void calls_twice(void) {
    own_leaf();
    own_leaf();
    USE(0);
}

static KEPT void waits_itself(void) {
    char room[600];
    USE(room);
    USE(getenv(""));
    __asm__ volatile("brk 0" ::: "memory");
    USE(0);
}

static KEPT void grows(size_t size) {
    USE(memset(alloca(size), 0, size));
    own_leaf();
    USE(0);
}

static KEPT void calls_by_pointer(void) {
    void (*volatile leaf)(void) = own_leaf;
    leaf();
    USE(0);
}

/* Either it or the function that it jumps to may be the one that called the leaf. */
static KEPT void calls_or_jumps(long jumps) {
    if (jumps) {
        calls_own_leaf();
    } else {
        own_leaf();
        USE(1);
    }
}

/* `leaves_frames` and the two calls below it fill the stack just as `keeps_old_frames` does, which
 * stores nothing in its lower part. The words there still lead from the leaf to the root. */
void keeps_old_frames(void), leaves_frames(void);
#define FUNCTION(name, body)                                                                       \
    ".type " name ", %function\n" name ": .cfi_startproc\nstp x29, x30, [sp, -16]!\n"              \
    ".cfi_def_cfa_offset 16\n.cfi_offset x29, -16\n.cfi_offset x30, -8\nmov x29, sp\n" body        \
    "ldp x29, x30, [sp], 16\nret\n.cfi_endproc\n.size " name ", . - " name "\n"
/* clang-format off */
__asm__(".text\n.p2align 2\n"
        FUNCTION("waits_first", "bl sample_here\n")
        FUNCTION("leaves_frames", "bl waits_first\n")
        FUNCTION("keeps_old_frames",
                 "sub sp, sp, 16\n.cfi_def_cfa_offset 32\nbl sample_here\nadd sp, sp, 16\n"));
/* clang-format on */

KEPT long outer(long n, void (*unused)(void)) {
    (void)unused;
    const char *variant = getenv("VARIANT");
#define WHEN(name, ...)                                                                            \
    if (strcmp(variant, #name) == 0)                                                               \
    name(__VA_ARGS__)
    WHEN(calls_own_leaf);
    WHEN(calls_through_plt);
    WHEN(jumps_to_caller);
    WHEN(calls_a_jump);
    WHEN(calls_twice);
    WHEN(waits_itself);
    WHEN(grows, 32 * (size_t)n);
    WHEN(calls_by_pointer);
    WHEN(calls_or_jumps, n);
    if (strcmp(variant, "keeps_old_frames") == 0) {
        leaves_frames();
        keeps_old_frames();
    }
    return n + 1;
}

long recurse(long depth, void (*unused)(void)) {
    (void)unused;
    return depth;
}
