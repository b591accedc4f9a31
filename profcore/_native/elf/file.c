#include "elf/file.h"

#include <stdlib.h>
#include <string.h>

#include "base/cursor.h"

/* No real offset, size or address is this large, and sums of smaller ones cannot wrap. */
#define NUMBER_MAX (UINT64_C(1) << 56)
#define NOTES_MAX 4096

bool pc_elf_read(const struct pc_elf *elf, uint64_t position, void *out, size_t size) {
    return position < NUMBER_MAX && elf->read(elf->source, position, out, size);
}

bool pc_elf_open(struct pc_elf *elf, pc_read_fn read, void *source, enum pc_image_layout layout) {
    *elf = (struct pc_elf){.read = read, .source = source, .layout = layout};
    Elf64_Ehdr *header = &elf->header;
    if (!pc_elf_read(elf, 0, header, sizeof *header) || memcmp(header->e_ident, ELFMAG, SELFMAG) ||
        header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB ||
        (header->e_phnum && header->e_phentsize != sizeof(Elf64_Phdr)))
        return false;
    elf->segment_count = PC_MIN(header->e_phnum, PC_SEGMENTS_MAX);
    if (elf->segment_count &&
        !pc_elf_read(elf, header->e_phoff, elf->segments, elf->segment_count * sizeof(Elf64_Phdr)))
        return false;
    for (size_t i = 0; i < elf->segment_count; i++) {
        Elf64_Phdr *segment = &elf->segments[i];
        if ((segment->p_offset | segment->p_vaddr | segment->p_filesz) >= NUMBER_MAX)
            *segment = (Elf64_Phdr){.p_type = PT_NULL};
    }
    const Elf64_Phdr *first = pc_elf_segment(elf, PT_LOAD);
    elf->header_address = first ? first->p_vaddr - first->p_offset : 0;
    return true;
}

const Elf64_Phdr *pc_elf_segment(const struct pc_elf *elf, uint32_t type) {
    for (size_t i = 0; i < elf->segment_count; i++)
        if (elf->segments[i].p_type == type)
            return &elf->segments[i];
    return NULL;
}

const Elf64_Phdr *pc_elf_segment_at(const struct pc_elf *elf, uint64_t address, uint64_t size) {
    for (size_t i = 0; i < elf->segment_count; i++) {
        const Elf64_Phdr *segment = &elf->segments[i];
        uint64_t skipped = address - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && skipped < segment->p_filesz &&
            size <= segment->p_filesz - skipped)
            return segment;
    }
    return NULL;
}

bool pc_mapping_bias(const Elf64_Phdr *segments, size_t count, uint64_t map_start, uint64_t map_end,
                     uint64_t map_offset, uint64_t *bias) {
    /* Segments can share a page of the file, so the one that fills most of the mapping wins. */
    uint64_t best = 0, map_limit = map_offset + (map_end - map_start);
    for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++) {
        uint64_t from = PC_MAX(segment->p_offset, map_offset);
        uint64_t to = PC_MIN(segment->p_offset + segment->p_filesz, map_limit);
        if (pc_is_code_segment(segment) && to > from && to - from > best) {
            best = to - from;
            *bias = map_start - map_offset + segment->p_offset - segment->p_vaddr;
        }
    }
    return best > 0;
}

static bool find_position(const struct pc_elf *elf, uint64_t address, uint64_t size,
                          uint64_t *position) {
    const Elf64_Phdr *segment = pc_elf_segment_at(elf, address, size);
    if (!segment)
        return false;
    *position = elf->layout == PC_LAYOUT_LOADED ? address - elf->header_address
                                                : address - segment->p_vaddr + segment->p_offset;
    return true;
}

bool pc_elf_read_address(const struct pc_elf *elf, uint64_t address, void *out, size_t size) {
    uint64_t position;
    return find_position(elf, address, size, &position) && pc_elf_read(elf, position, out, size);
}

static void *copy_position(const struct pc_elf *elf, uint64_t position, uint64_t size) {
    /* Reading the last byte first keeps a small file from claiming much memory. */
    uint8_t last;
    if (size == 0 || size > PC_PART_MAX || !pc_elf_read(elf, position + size - 1, &last, 1))
        return NULL;
    void *copy = malloc(size);
    if (copy && pc_elf_read(elf, position, copy, size))
        return copy;
    free(copy);
    return NULL;
}

void *pc_elf_copy_address(const struct pc_elf *elf, uint64_t address, uint64_t size) {
    uint64_t position;
    return find_position(elf, address, size, &position) ? copy_position(elf, position, size) : NULL;
}

static bool find_build_id(const struct pc_elf *elf, const Elf64_Phdr *segment,
                          struct pc_fingerprint *out) {
    uint8_t notes[NOTES_MAX];
    size_t size = PC_MIN(segment->p_filesz, sizeof notes);
    if (!pc_elf_read_address(elf, segment->p_vaddr, notes, size))
        return false;
    size_t padding_mask = segment->p_align == 8 ? 7 : 3;
    struct pc_cursor cursor = {notes, notes + size, false};
    while (!cursor.failed) {
        uint64_t name_size = pc_take_unsigned(&cursor, 4), id_size = pc_take_unsigned(&cursor, 4);
        uint64_t type = pc_take_unsigned(&cursor, 4);
        struct pc_cursor name = pc_take_block(&cursor, name_size);
        pc_take_block(&cursor, (size_t)(notes - cursor.at) & padding_mask);
        struct pc_cursor id = pc_take_block(&cursor, id_size);
        if (!id.failed && type == NT_GNU_BUILD_ID && name_size == 4 && !memcmp(name.at, "GNU", 4) &&
            id_size > 0 && id_size <= PC_BUILD_ID_MAX) {
            *out = (struct pc_fingerprint){.address = segment->p_vaddr + (uint64_t)(id.at - notes),
                                           .size = id_size,
                                           .is_build_id = true};
            memcpy(out->bytes, id.at, id_size);
            return true;
        }
        pc_take_block(&cursor, (size_t)(notes - cursor.at) & padding_mask);
    }
    return false;
}

bool pc_elf_build_id(const struct pc_elf *elf, struct pc_fingerprint *id) {
    for (size_t i = 0; i < elf->segment_count; i++)
        if (elf->segments[i].p_type == PT_NOTE && find_build_id(elf, &elf->segments[i], id))
            return true;
    return false;
}

bool pc_elf_read_sections(const struct pc_elf *elf, struct pc_elf_sections *sections) {
    const Elf64_Ehdr *header = &elf->header;
    *sections = (struct pc_elf_sections){.count = header->e_shnum};
    if (header->e_shentsize != sizeof(Elf64_Shdr) || header->e_shstrndx >= header->e_shnum)
        return false;
    sections->headers = copy_position(elf, header->e_shoff, sections->count * sizeof(Elf64_Shdr));
    if (!sections->headers)
        return false;
    const Elf64_Shdr *names = &sections->headers[header->e_shstrndx];
    if (names->sh_type == SHT_STRTAB)
        sections->names = copy_position(elf, names->sh_offset, names->sh_size);
    if (!sections->names) {
        pc_elf_free_sections(sections);
        return false;
    }
    sections->names_size = names->sh_size;
    sections->names[sections->names_size - 1] = '\0';
    return true;
}

void pc_elf_free_sections(struct pc_elf_sections *sections) {
    free(sections->headers);
    free(sections->names);
    *sections = (struct pc_elf_sections){0};
}

const char *pc_elf_section_name(const struct pc_elf_sections *sections, size_t index) {
    size_t offset = sections->headers[index].sh_name;
    return offset < sections->names_size ? sections->names + offset : "";
}
