/* Any call frame instructions and any machine code, in a well-formed file, with any stack. */
#include <stddef.h>

#include "harness.h"

#define BIAS 0x400000

struct __attribute__((packed)) file {
    Elf64_Ehdr header;
    Elf64_Phdr segments[2];
    uint8_t index_header[4];
    uint32_t table_address;
    struct __attribute__((packed)) {
        uint32_t length, id;
        uint8_t version, augmentation[4], code_unit, data_unit, return_column, data_size, encoding;
        uint8_t program[16];
    } cie;
    struct __attribute__((packed)) {
        uint32_t length, cie, start, size;
        uint8_t data_size, program[127];
    } fde;
    uint32_t terminator;
    uint8_t covered[32], bare[128];
};

static void fill(struct pc_cursor *input, uint8_t *out, size_t room) {
    struct pc_cursor block = pc_take_block(input, pc_take_unsigned(input, 1) % (room + 1));
    memcpy(out, block.at, pc_cursor_left(&block));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct pc_cursor input = {data, data + size, false};
    uint64_t options = pc_take_unsigned(&input, 1);
    enum pc_arch arch = options & 1 ? PC_ARCH_AARCH64 : PC_ARCH_X86_64;
    const struct pc_abi *abi = pc_abi_of(arch);
    struct file file = {
        .header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB},
                   .e_machine = options & 1 ? EM_AARCH64 : EM_X86_64,
                   .e_entry = options & 2 ? offsetof(struct file, bare) : 0,
                   .e_phoff = offsetof(struct file, segments),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = 2},
        .segments = {{.p_type = PT_LOAD, .p_flags = PF_X, .p_filesz = sizeof file},
                     {.p_type = PT_GNU_EH_FRAME,
                      .p_vaddr = offsetof(struct file, index_header),
                      .p_filesz = 8}},
        .index_header = {1, 0x03, 0xff, 0xff},
        .table_address = offsetof(struct file, cie),
        .cie = {sizeof file.cie - 4,
                0,
                1,
                {'z', 'R', options & 4 ? 'S' : 'B'},
                1,
                0x78,
                abi->return_column ^ options >> 6,
                1,
                0x03,
                {0x0c, abi->sp, 8}},
        .fde = {sizeof file.fde - 4,
                sizeof file.cie + 4,
                offsetof(struct file, covered),
                sizeof file.covered,
                0,
                {0}},
    };
    fill(&input, file.cie.program, sizeof file.cie.program);
    fill(&input, file.fde.program, sizeof file.fde.program);
    fill(&input, file.bare, sizeof file.bare);
    struct pc_image *image = load(&file, sizeof file, PC_LAYOUT_FILE);
    struct pc_code_range modules[] = {
        {BIAS + offsetof(struct file, covered), BIAS + sizeof file, image, BIAS},
        {0x1000, 0x2000, NULL, 0},
        {0},
    };
    unwind_and_check(input, arch, modules);
    pc_image_free(image);
    return 0;
}
