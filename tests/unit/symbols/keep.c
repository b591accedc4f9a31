/* Runs the recorder's own code for keeping a library, on a file or on a loaded one. */
#include <string.h>
#include <unistd.h>

#include "elf/symbol_copy.h"

static bool read_file(void *source, uint64_t position, void *out, size_t size) {
    return pread(*(int *)source, out, size, (off_t)position) == (ssize_t)size;
}

static bool read_memory(void *source, uint64_t position, void *out, size_t size) {
    memcpy(out, (char *)source + position, size);
    return true;
}

int keep_file(int in, int out) {
    return pc_copy_symbols(read_file, &in, PC_LAYOUT_FILE, out);
}

int keep_loaded(void *header, int out) {
    return pc_copy_symbols(read_memory, header, PC_LAYOUT_LOADED, out);
}
