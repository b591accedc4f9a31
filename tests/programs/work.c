/* A library with a function of each kind that naming must tell apart. */
#include <stdlib.h>
#include <string.h>

volatile long sink;

long before(long n) {
    return n * 3 + sink;
}

__attribute__((noinline)) static long hidden(long n) {
    for (long i = 0; i < n; i++)
        sink += i * n; /* the hot line */
    return sink;
}

long exported(long n) {
    return hidden(n) + hidden(sink);
}

long calls_out(const char *text) {
    return atol(getenv(text)) + (long)strlen(text);
}

/* Taking the address of a function that is also called moves its stub to .plt.got. */
void *takes_address(void) {
    return sink ? (void *)srand : (void *)rand;
}
long calls_taken(void) {
    srand(1);
    return rand() + 1;
}

long __libc_aliased(long n) {
    return n ^ sink;
}
long aliased(long) __attribute__((weak, alias("__libc_aliased")));
long __GI_aliased(long) __attribute__((visibility("hidden"), alias("__libc_aliased")));

int main(int count, char **words) {
    return (int)(exported(count) + calls_out(words[0]));
}
