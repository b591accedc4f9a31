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

struct pc_image *pc_image_load(pc_read_fn read, void *source, enum pc_image_layout layout) {
    struct pc_elf elf;
    struct pc_image *image;
    if (!pc_elf_open(&elf, read, source, layout) || !(image = calloc(1, sizeof *image)))
        return NULL;
    image->segments = calloc(elf.segment_count + 1, sizeof *image->segments);
    image->rules = calloc(2 * PC_RULE_PAIRS_MIN, sizeof *image->rules);
    image->pair_mask = PC_RULE_PAIRS_MIN - 1;
    if (!image->segments || !image->rules) {
        pc_image_free(image);
        return NULL;
    }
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
    /* Segments can share a page of the file, so the one that fills most of the mapping wins. */
    uint64_t best = 0, map_limit = map_offset + (map_end - map_start);
    for (size_t i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        uint64_t limit = segment->p_offset + segment->p_filesz;
        uint64_t from = PC_MAX(segment->p_offset, map_offset);
        uint64_t to = PC_MIN(limit, map_limit);
        if (to > from && to - from > best) {
            best = to - from;
            *bias = map_start - map_offset + segment->p_offset - segment->p_vaddr;
        }
    }
    return best > 0;
}
