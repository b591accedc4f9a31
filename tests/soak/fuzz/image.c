/* Any bytes as an ELF file: load it, look up rules and symbols in it, and keep it. */
#include <fcntl.h>

#include "elf/symbol_copy.h"
#include "elf/symbols.h"
#include "harness.h"

static void look_up_symbols(const uint8_t *data, size_t size) {
    struct pc_cursor bytes = {data, data + size, false};
    struct pc_elf elf;
    struct pc_data_symbol variable;
    struct pc_function_symbol function;
    if (!pc_elf_open(&elf, read_memory, &bytes, PC_LAYOUT_FILE))
        return;
    pc_elf_find_data(&elf, &(struct pc_wanted_data){"completed.0", 0, 64, false}, &variable);
    if (pc_elf_find_function(&elf, 0x600, &function))
        assert(strlen(function.name) < sizeof function.name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static int sink;
    if (!sink)
        sink = open("/dev/null", O_WRONLY);
    look_up_symbols(data, size);
    for (int layout = PC_LAYOUT_FILE; layout <= PC_LAYOUT_LOADED; layout++) {
        pc_copy_symbols(read_memory, &(struct pc_cursor){data, data + size, false}, layout, sink);
        struct pc_image *image = load(data, size, layout);
        if (!image)
            continue;
        uint64_t bias;
        pc_image_bias(image, 0x10000, 0x12000, 0, &bias);
        assert(image->fingerprint.size <=
               (image->fingerprint.is_build_id ? PC_BUILD_ID_MAX : PC_FINGERPRINT_MAX));
        for (size_t i = 0; i < image->table.count && i < 16; i++)
            pc_rule_at(image, image->table.base + image->table.index[i].start + 5, false);
        for (size_t i = 0; i < image->machine_code.count && i < 4; i++)
            pc_rule_at(image, image->machine_code.spans[i].address, false);
        pc_image_free(image);
    }
    return 0;
}
