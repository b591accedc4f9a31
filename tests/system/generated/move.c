/* Puts a copy of some code in its place, as tools for huge pages do. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>

int move(char *start, size_t size, int by_remapping) {
    int writable = PROT_READ | PROT_WRITE, runnable = PROT_READ | PROT_EXEC;
    char *copy = mmap(NULL, size, writable, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, start, size);
    if (by_remapping)
        return mprotect(copy, size, runnable) ||
               mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start;
    if (mmap(start, size, writable, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != start)
        return 1;
    memcpy(start, copy, size);
    __builtin___clear_cache(start, start + size);
    return munmap(copy, size) || mprotect(start, size, runnable);
}
