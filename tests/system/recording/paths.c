/* A deep stack whose frames spell a path. Its registers are the same on every path. */
static __thread const char *path;
static __thread int rights;

static void descend(void);

#define STEP(name, count)                                                                          \
    __attribute__((noinline)) void name(void) {                                                    \
        volatile char room[ROOM];                                                                  \
        room[0] = 0;                                                                               \
        rights += count;                                                                           \
        descend();                                                                                 \
        room[1] = room[0];                                                                         \
    }
#define LEAF(name)                                                                                 \
    __attribute__((noinline)) void name(void) {                                                    \
        for (volatile int i = 0; i < 1000000; i++) {                                               \
        }                                                                                          \
    }

STEP(left, 0)
STEP(right, 1)
LEAF(EVEN)
LEAF(ODD)

static void descend(void) {
    if (!*path)
        rights % 2 ? ODD() : EVEN();
    else
        *path++ == 'r' ? right() : left();
}

void follow(const char *whole) {
    path = whole;
    rights = 0;
    descend();
}

__attribute__((noinline)) void covered(void) {
    ODD();
    __asm__ volatile("");
}

/* Its room lies over the frames of an earlier path, and leaves them as they were. */
__attribute__((noinline)) void cover(const char *whole) {
    char room[70000];
    __asm__ volatile("" : : "r"(room), "r"(whole));
    covered();
    __asm__ volatile("");
}

void follow_then_cover(const char *whole) {
    static void (*volatile const calls[])(const char *) = {follow, follow, follow, cover};
    for (volatile int i = 0; i < 4; i++)
        calls[i](whole);
}
