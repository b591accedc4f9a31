/* A deep stack whose frames spell a path. Its registers are the same on every path. */
static __thread const char *path;
static __thread int rights;

static void descend(void);

#define STEP(name, count)                                                                          \
    __attribute__((noinline)) void name(void) {                                                    \
        volatile char room[500];                                                                   \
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
