/* A subject that is sampled while the loader binds one of its calls. */
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")

void sample_here(void);

static void chosen(void) {
}

static void (*choose(void))(void) {
    sample_here();
    return chosen;
}

void bound_lazily(void) __attribute__((ifunc("choose")));

long outer(long n, void (*unused)(void)) {
    USE(unused);
    bound_lazily();
    return n + 1;
}

long recurse(long depth, void (*unused)(void)) {
    USE(unused);
    return depth;
}
