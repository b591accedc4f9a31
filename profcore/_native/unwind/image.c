#include "unwind/image.h"

#include <stdlib.h>

#include "unwind/rules.h"

static void take_fingerprint(struct pc_fingerprint *fingerprint, const struct pc_elf *elf) {
    const Elf64_Phdr *first = pc_elf_segment(elf, PT_LOAD);
    if (pc_elf_build_id(elf, fingerprint) || !first)
        return;
    size_t size = PC_MIN(first->p_filesz, PC_FINGERPRINT_MAX);
    fingerprint->address = first->p_vaddr;
    if (pc_elf_read_address(elf, first->p_vaddr, fingerprint->bytes, size))
        fingerprint->size = size;
}

static struct pc_image *new_image(size_t segment_count) {
    struct pc_image *image = calloc(1, sizeof *image);
    if (!image)
        return NULL;
    image->segments = calloc(segment_count + 1, sizeof *image->segments);
    image->rules = calloc(2 * PC_RULE_PAIRS_MIN, sizeof *image->rules);
    image->pair_mask = PC_RULE_PAIRS_MIN - 1;
    if (image->segments && image->rules)
        return image;
    pc_image_free(image);
    return NULL;
}

struct pc_image *pc_image_of_live_code(enum pc_arch arch, pc_live_code_fn code_at) {
    struct pc_image *image = new_image(0);
    if (image) {
        image->arch = arch;
        image->machine_code = (struct pc_machine_code){.is_partial = true, .live = code_at};
    }
    return image;
}

struct pc_image *pc_image_load(pc_read_fn read, void *source, enum pc_image_layout layout) {
    struct pc_elf elf;
    struct pc_image *image;
    if (!pc_elf_open(&elf, read, source, layout) || !elf.segment_count ||
        !(image = new_image(elf.segment_count)))
        return NULL;
    for (size_t i = 0; i < elf.segment_count; i++)
        if (pc_is_code_segment(&elf.segments[i]))
            image->segments[image->segment_count++] = elf.segments[i];
    image->arch = elf.header.e_machine == EM_AARCH64 ? PC_ARCH_AARCH64 : PC_ARCH_X86_64;
    image->entry = elf.header.e_entry;
    take_fingerprint(&image->fingerprint, &elf);
    pc_eh_frame_load(&image->table, &elf);
    pc_machine_code_load(&image->machine_code, &elf, &image->table);
    return image;
}

void pc_image_free(struct pc_image *image) {
    if (!image)
        return;
    free(image->rules);
    free(image->rows);
    pc_machine_code_free(&image->machine_code);
    pc_eh_frame_free(&image->table);
    free(image->segments);
    free(image);
}

bool pc_image_bias(const struct pc_image *image, uint64_t map_start, uint64_t map_end,
                   uint64_t map_offset, uint64_t *bias) {
    return pc_mapping_bias(image->segments, image->segment_count, map_start, map_end, map_offset,
                           bias);
}

bool pc_image_has_code(const struct pc_image *image, uint64_t address) {
    for (size_t i = 0; i < image->segment_count; i++)
        if (address - image->segments[i].p_vaddr < image->segments[i].p_memsz)
            return true;
    return false;
}
