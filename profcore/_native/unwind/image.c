#include "unwind/image.h"

#include <stdlib.h>

#include "unwind/rules.h"

#define NOTES_MAX 4096

static void find_build_id(struct pc_image *image, const struct pc_elf *elf,
                          const Elf64_Phdr *segment) {
    uint8_t notes[NOTES_MAX];
    size_t size = segment->p_filesz < sizeof notes ? segment->p_filesz : sizeof notes;
    if (!pc_elf_read_address(elf, segment->p_vaddr, notes, size))
        return;
    size_t padding_mask = segment->p_align == 8 ? 7 : 3;
    struct pc_cursor cursor = {notes, notes + size, false};
    while (!cursor.failed) {
        uint64_t name_size = pc_take_unsigned(&cursor, 4), id_size = pc_take_unsigned(&cursor, 4);
        uint64_t type = pc_take_unsigned(&cursor, 4);
        struct pc_cursor name = pc_take_block(&cursor, name_size);
        pc_take_block(&cursor, (size_t)(notes - cursor.at) & padding_mask);
        struct pc_cursor id = pc_take_block(&cursor, id_size);
        if (!id.failed && type == NT_GNU_BUILD_ID && name_size == 4 && !memcmp(name.at, "GNU", 4) &&
            id_size <= PC_BUILD_ID_MAX) {
            image->build_id_size = image->fingerprint.size = id_size;
            image->fingerprint.address = segment->p_vaddr + (uint64_t)(id.at - notes);
            memcpy(image->fingerprint.bytes, id.at, id_size);
            return;
        }
        pc_take_block(&cursor, (size_t)(notes - cursor.at) & padding_mask);
    }
}

static void take_fingerprint(struct pc_image *image, const struct pc_elf *elf) {
    for (size_t i = 0; i < elf->segment_count && image->build_id_size == 0; i++)
        if (elf->segments[i].p_type == PT_NOTE)
            find_build_id(image, elf, &elf->segments[i]);
    const Elf64_Phdr *first = pc_elf_segment(elf, PT_LOAD);
    if (image->build_id_size > 0 || !first)
        return;
    struct pc_fingerprint *fingerprint = &image->fingerprint;
    size_t size = first->p_filesz < PC_FINGERPRINT_MAX ? first->p_filesz : PC_FINGERPRINT_MAX;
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
    if (!image->segments || !pc_rules_init(image)) {
        pc_image_free(image);
        return NULL;
    }
    for (size_t i = 0; i < elf.segment_count; i++)
        if (pc_is_code_segment(&elf.segments[i]))
            image->segments[image->segment_count++] = elf.segments[i];
    image->arch = elf.header.e_machine == EM_AARCH64 ? PC_ARCH_AARCH64 : PC_ARCH_X86_64;
    image->entry = elf.header.e_entry;
    take_fingerprint(image, &elf);
    pc_eh_frame_load(&image->table, &elf);
    pc_bare_code_load(&image->bare_code, &elf, &image->table);
    return image;
}

void pc_image_free(struct pc_image *image) {
    if (!image)
        return;
    pc_rules_free(image);
    pc_bare_code_free(&image->bare_code);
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
        uint64_t from = segment->p_offset > map_offset ? segment->p_offset : map_offset;
        uint64_t to = limit < map_limit ? limit : map_limit;
        if (to > from && to - from > best) {
            best = to - from;
            *bias = map_start - map_offset + segment->p_offset - segment->p_vaddr;
        }
    }
    return best > 0;
}

size_t pc_image_build_id(const struct pc_image *image, uint8_t out[PC_BUILD_ID_MAX]) {
    memcpy(out, image->fingerprint.bytes, image->build_id_size);
    return image->build_id_size;
}

const struct pc_fingerprint *pc_image_fingerprint(const struct pc_image *image) {
    return &image->fingerprint;
}
