#include "elf/eh_frame.h"

#include <stdlib.h>

enum {
    PE_ABSOLUTE = 0x00,
    PE_ULEB = 0x01,
    PE_UDATA2 = 0x02,
    PE_UDATA4 = 0x03,
    PE_UDATA8 = 0x04,
    PE_SLEB = 0x09,
    PE_SDATA2 = 0x0a,
    PE_SDATA4 = 0x0b,
    PE_SDATA8 = 0x0c,
    PE_FORMAT = 0x0f,
    PE_PC_RELATIVE = 0x10,
    PE_DATA_RELATIVE = 0x30,
};

/* These bound the time of one lookup. Real entries are far smaller. */
#define RECORD_MAX (256 * 1024)
#define AUGMENTATION_MAX 8

static uint64_t take_number(struct pc_cursor *cursor, uint8_t encoding) {
    switch (encoding & PE_FORMAT) {
    case PE_SDATA4:
        return pc_take_signed(cursor, 4);
    case PE_UDATA4:
        return pc_take_unsigned(cursor, 4);
    case PE_SDATA2:
        return pc_take_signed(cursor, 2);
    case PE_UDATA2:
        return pc_take_unsigned(cursor, 2);
    case PE_ABSOLUTE:
    case PE_UDATA8:
    case PE_SDATA8:
        return pc_take_unsigned(cursor, 8);
    case PE_ULEB:
        return pc_take_uleb(cursor);
    case PE_SLEB:
        return pc_take_sleb(cursor);
    default:
        cursor->failed = true;
        return 0;
    }
}

static uint64_t take_pointer(struct pc_cursor *cursor, uint8_t encoding, uint64_t here) {
    uint8_t origin = encoding & ~PE_FORMAT;
    if (origin != PE_ABSOLUTE && origin != PE_PC_RELATIVE)
        cursor->failed = true;
    return take_number(cursor, encoding) + (origin == PE_PC_RELATIVE ? here : 0);
}

uint64_t pc_eh_frame_pointer(const struct pc_eh_frame *table, struct pc_cursor *cursor,
                             uint8_t encoding) {
    return take_pointer(cursor, encoding, table->address + (uint64_t)(cursor->at - table->bytes));
}

/* What follows the length of the CIE or FDE at `offset`. */
static struct pc_cursor record_at(const struct pc_eh_frame *table, uint64_t offset) {
    struct pc_cursor rest = {table->bytes, table->bytes + table->size, false};
    pc_take_block(&rest, offset);
    return pc_take_block(&rest, pc_take_unsigned(&rest, 4));
}

static bool parse_augmentation(const char *letters, struct pc_cursor data, struct pc_cie *cie) {
    for (; *letters; letters++) {
        if (*letters == 'R')
            cie->pointer_encoding = (uint8_t)pc_take_unsigned(&data, 1);
        else if (*letters == 'P')
            take_number(&data, (uint8_t)pc_take_unsigned(&data, 1));
        else if (*letters == 'L')
            pc_take_block(&data, 1);
        else if (*letters == 'S')
            cie->signal_frame = true;
        else if (*letters != 'B' && *letters != 'G') /* aarch64: the B key, tagged frames */
            return false;
    }
    return !data.failed;
}

static bool parse_cie(struct pc_cursor record, struct pc_cie *cie) {
    const uint8_t *source = record.at;
    *cie = (struct pc_cie){0};
    if (pc_cursor_left(&record) > RECORD_MAX || pc_take_unsigned(&record, 4) != 0)
        return false;
    uint64_t version = pc_take_unsigned(&record, 1);
    char letters[AUGMENTATION_MAX];
    for (size_t i = 0; (letters[i] = (char)pc_take_unsigned(&record, 1));)
        if (++i == sizeof letters)
            return false;
    if (version == 4)
        pc_take_block(&record, 2); /* the sizes of an address and of a segment selector */
    else if (version != 1 && version != 3)
        return false;
    cie->code_unit = pc_take_uleb(&record);
    cie->data_unit = pc_take_sleb(&record);
    cie->return_column = version == 1 ? pc_take_unsigned(&record, 1) : pc_take_uleb(&record);
    cie->has_augmentation = letters[0] != '\0';
    if (cie->has_augmentation &&
        (letters[0] != 'z' ||
         !parse_augmentation(letters + 1, pc_take_block(&record, pc_take_uleb(&record)), cie)))
        return false;
    cie->program = record;
    cie->source = record.failed ? NULL : source;
    return !record.failed;
}

static bool parse_fde(const struct pc_eh_frame *table, uint64_t offset, struct pc_fde *fde) {
    struct pc_cursor record = record_at(table, offset);
    uint64_t distance = pc_take_unsigned(&record, 4);
    if (distance == 0 || pc_cursor_left(&record) > RECORD_MAX)
        return false;
    struct pc_cursor cie = record_at(table, offset + 4 - distance);
    if (cie.failed || (cie.at != fde->cie.source && !parse_cie(cie, &fde->cie)))
        return false;
    fde->start = pc_eh_frame_pointer(table, &record, fde->cie.pointer_encoding);
    fde->size = take_number(&record, fde->cie.pointer_encoding);
    if (fde->cie.has_augmentation)
        pc_take_block(&record, pc_take_uleb(&record));
    fde->program = record;
    return !record.failed && fde->size > 0 && fde->size <= UINT32_MAX;
}

bool pc_eh_frame_entry(const struct pc_eh_frame *table, size_t index, struct pc_fde *fde) {
    return parse_fde(table, table->index[index].offset, fde);
}

bool pc_eh_frame_find(const struct pc_eh_frame *table, uint64_t address, struct pc_fde *fde) {
    size_t low = 0, high = table->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (table->index[middle].start <= address - table->base)
            low = middle + 1;
        else
            high = middle;
    }
    /* An empty function shares its start with the next one, and may be sorted after it. */
    for (size_t tried = 0; tried < 4 && low > tried; tried++)
        if (pc_eh_frame_entry(table, low - 1 - tried, fde))
            return address - fde->start < fde->size;
    return false;
}

static bool copy_bytes(struct pc_eh_frame *table, const struct pc_elf *elf, uint64_t size) {
    table->bytes = pc_elf_copy_address(elf, table->address, size);
    table->size = table->bytes ? size : 0;
    return table->bytes != NULL;
}

/* Takes over the linker's sorted table, whose pairs are distances from `header_address`. */
static bool adopt_index(struct pc_eh_frame *table, const struct pc_elf *elf,
                        uint64_t header_address, uint64_t pairs_address, uint64_t count) {
    table->index = pc_elf_copy_address(elf, pairs_address, count * sizeof *table->index);
    if (!table->index)
        return false;
    table->count = count;
    uint32_t last = 0, length;
    for (size_t i = 0; i < count; i++) {
        table->index[i].start += (uint32_t)(header_address - table->base);
        table->index[i].offset += (uint32_t)(header_address - table->address);
        if (table->index[i].offset > last)
            last = table->index[i].offset;
    }
    return pc_elf_read_address(elf, table->address + last, &length, sizeof length) &&
           copy_bytes(table, elf, (uint64_t)last + sizeof length + length);
}

static int compare_entries(const void *left, const void *right) {
    const struct pc_eh_entry *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

/* Counts the FDEs, and enters them in the index once there is one. */
static size_t list_entries(struct pc_eh_frame *table) {
    struct pc_fde fde = {0};
    size_t count = 0;
    for (size_t offset = 0;;) {
        struct pc_cursor record = record_at(table, offset);
        if (pc_cursor_left(&record) == 0) {
            table->size = offset;
            return count;
        }
        if (parse_fde(table, offset, &fde) && fde.start - table->base <= UINT32_MAX) {
            if (table->index)
                table->index[count] = (struct pc_eh_entry){fde.start - table->base, offset};
            count++;
        }
        offset = (size_t)(record.end - table->bytes);
    }
}

static bool build_index(struct pc_eh_frame *table, const struct pc_elf *elf, uint64_t size) {
    size_t count = copy_bytes(table, elf, size) ? list_entries(table) : 0;
    if (count == 0 || !(table->index = malloc(count * sizeof *table->index)))
        return false;
    table->count = list_entries(table);
    qsort(table->index, table->count, sizeof *table->index, compare_entries);
    return true;
}

static bool load_through_header(struct pc_eh_frame *table, const struct pc_elf *elf) {
    const Elf64_Phdr *segment = pc_elf_segment(elf, PT_GNU_EH_FRAME);
    uint8_t header[24];
    if (!segment || segment->p_filesz < 8)
        return false;
    size_t size = PC_MIN(segment->p_filesz, sizeof header);
    if (!pc_elf_read_address(elf, segment->p_vaddr, header, size) || header[0] != 1)
        return false;
    struct pc_cursor cursor = {header + 4, header + size, false};
    table->address = take_pointer(&cursor, header[1], segment->p_vaddr + 4);
    const Elf64_Phdr *home = pc_elf_segment_at(elf, table->address, 1);
    if (cursor.failed || !home)
        return false;
    uint64_t count = take_number(&cursor, header[2]);
    if (cursor.failed || count == 0 || header[3] != (PE_DATA_RELATIVE | PE_SDATA4))
        return build_index(table, elf, home->p_vaddr + home->p_filesz - table->address);
    uint64_t pairs_address = segment->p_vaddr + (uint64_t)(cursor.at - header);
    return count <= PC_PART_MAX && adopt_index(table, elf, segment->p_vaddr, pairs_address, count);
}

static bool load_through_sections(struct pc_eh_frame *table, const struct pc_elf *elf) {
    struct pc_elf_sections sections;
    if (elf->layout != PC_LAYOUT_FILE || !pc_elf_read_sections(elf, &sections))
        return false;
    uint64_t size = 0;
    for (size_t i = 0; i < sections.count && size == 0; i++) {
        if (strcmp(pc_elf_section_name(&sections, i), ".eh_frame") == 0) {
            table->address = sections.headers[i].sh_addr;
            size = sections.headers[i].sh_size;
        }
    }
    pc_elf_free_sections(&sections);
    return build_index(table, elf, size);
}

void pc_eh_frame_load(struct pc_eh_frame *table, const struct pc_elf *elf) {
    *table = (struct pc_eh_frame){.base = elf->header_address};
    if (load_through_header(table, elf))
        return;
    pc_eh_frame_free(table);
    table->base = elf->header_address;
    if (!load_through_sections(table, elf))
        pc_eh_frame_free(table);
}

void pc_eh_frame_load_section(struct pc_eh_frame *table, pc_read_fn read, uint64_t address,
                              uint64_t size, uint64_t base) {
    const struct pc_elf memory = {
        .read = read,
        .layout = PC_LAYOUT_LOADED,
        .segments = {{.p_type = PT_LOAD, .p_vaddr = address, .p_filesz = size}},
        .segment_count = 1};
    *table = (struct pc_eh_frame){.address = address, .base = base};
    if (!build_index(table, &memory, size))
        pc_eh_frame_free(table);
}

void pc_eh_frame_free(struct pc_eh_frame *table) {
    free(table->bytes);
    free(table->index);
    *table = (struct pc_eh_frame){0};
}
