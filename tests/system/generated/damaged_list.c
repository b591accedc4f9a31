/* A list of GDB's JIT interface that a careless compiler has left. */
#include <stdint.h>
#include <string.h>

static struct entry {
    struct entry *next, *previous;
    const char *file;
    uint64_t size;
} entries[2];

static volatile struct {
    uint32_t version, action;
    struct entry *relevant, *first;
} __jit_debug_descriptor = {1, 0, NULL, NULL};

void damage(const char *kind) {
    static const char header[64] = "\177ELF\2\1\1";
    entries[0] = (struct entry){&entries[1], NULL, header, UINT64_MAX};
    entries[1] = (struct entry){NULL, &entries[0], (const char *)8, 64};
    if (!strcmp(kind, "a circle"))
        entries[1] = (struct entry){&entries[0], NULL, header, 64};
    else if (!strcmp(kind, "a wild pointer"))
        entries[1].next = (struct entry *)16;
    __jit_debug_descriptor.first = entries;
}
