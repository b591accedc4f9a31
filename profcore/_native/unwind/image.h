/* What unwinding needs from one ELF file, copied into memory of our own.
 * A copy, because a mapping would raise SIGBUS once somebody truncates the file.
 * Nothing here is signal-safe, calls the loader or trusts the file. */
#ifndef PC_IMAGE_H
#define PC_IMAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pc_image;

/* Reads exactly `size` bytes at `position`, or returns false. */
typedef bool (*pc_read_fn)(void *source, uint64_t position, void *out, size_t size);

enum pc_image_layout {
    PC_LAYOUT_FILE,   /* positions are file offsets */
    PC_LAYOUT_LOADED, /* positions are distances from the ELF header of a loaded library */
};

#define PC_BUILD_ID_MAX 32
#define PC_FINGERPRINT_MAX 256

/* Bytes that tell this file from another that is later loaded in its place. */
struct pc_fingerprint {
    uint64_t address; /* an ELF address */
    size_t size;
    uint8_t bytes[PC_FINGERPRINT_MAX];
};

/* NULL when it is no 64-bit ELF file or memory is short. It may lack unwind tables. */
struct pc_image *pc_image_load(pc_read_fn read, void *source, enum pc_image_layout layout);
void pc_image_free(struct pc_image *image);

/* What to add to an ELF address, given one executable mapping. False if no segment fits it. */
bool pc_image_bias(const struct pc_image *image, uint64_t map_start, uint64_t map_end,
                   uint64_t map_offset, uint64_t *bias);
/* Returns the build id's size: 0 when it has none. */
size_t pc_image_build_id(const struct pc_image *image, uint8_t out[PC_BUILD_ID_MAX]);
/* The build id where there is one, else the start of the file. */
const struct pc_fingerprint *pc_image_fingerprint(const struct pc_image *image);

/* Writes a sparse ELF file to `out_fd` that holds what naming needs, at unchanged offsets:
 * headers, notes, symbols, debug links, PLT stubs with their relocations, and unwind tables.
 * Other sections become SHT_NOBITS. From a loaded library it keeps what the segments prove. */
bool pc_image_keep(pc_read_fn read, void *source, enum pc_image_layout layout, int out_fd);

#endif
