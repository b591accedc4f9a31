/* Any registers and any stack, with the real libraries that LIBRARIES lists. */
#include <stdio.h>

#include "harness.h"

#define LIBRARIES_MAX 8

static struct pc_code_range modules[LIBRARIES_MAX][3];
static size_t library_count;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    static uint8_t bytes[8 << 20];
    for (char *path = strtok(getenv("LIBRARIES"), " \n"); path && library_count < LIBRARIES_MAX;
         path = strtok(NULL, " \n")) {
        FILE *file = fopen(path, "rb");
        struct pc_image *image = load(bytes, fread(bytes, 1, sizeof bytes, file), PC_LAYOUT_FILE);
        fclose(file);
        uint64_t bias = 0x10000000, start = bias + image->segments[0].p_vaddr;
        struct pc_code_range *ranges = modules[library_count++];
        ranges[0] = (struct pc_code_range){start, start + image->segments[0].p_filesz, image, bias};
        ranges[1] = (struct pc_code_range){0x1000, 0x2000, NULL, 0};
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct pc_cursor input = {data, data + size, false};
    struct pc_code_range *ranges = modules[pc_take_unsigned(&input, 1) % library_count];
    unwind_and_check(input, ranges[0].image->arch, ranges);
    return 0;
}
