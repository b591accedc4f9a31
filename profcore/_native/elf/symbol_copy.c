#include "elf/symbol_copy.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "elf/dynsym.h"
#include "elf/eh_frame.h"

#define CHUNK_SIZE (2048 * sizeof(Elf64_Rela))
/* Sections may overlap, so a small file could otherwise ask for endless copying. */
#define WRITTEN_MAX (UINT64_C(1) << 30)
#define OFFSET_MAX (UINT64_C(1) << 36)
#define VDSO_SIZE_MAX (64 * 1024)

struct keeper {
    struct pc_elf elf;
    int fd;
    void *chunk;
    uint64_t copied;
    bool write_failed;
};

static void put(struct keeper *keeper, uint64_t offset, const void *bytes, size_t size) {
    for (size_t done = 0; done < size && !keeper->write_failed;) {
        ssize_t written =
            pwrite(keeper->fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            keeper->write_failed = true;
    }
}

/* Most relocations are relative ones, which name nothing. Left out, they read as R_NONE. */
static bool names_a_target(const Elf64_Rela *relocations, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (relocations[i].r_info != R_X86_64_RELATIVE &&
            relocations[i].r_info != R_AARCH64_RELATIVE)
            return true;
    return false;
}

/* Copies a section's bytes from `position` to its offset. False when they cannot be read. */
static bool copy_section(struct keeper *keeper, const Elf64_Shdr *section, uint64_t position) {
    if (section->sh_offset > OFFSET_MAX || section->sh_size > WRITTEN_MAX - keeper->copied)
        return false;
    for (uint64_t done = 0; done < section->sh_size && !keeper->write_failed; done += CHUNK_SIZE) {
        bool last = section->sh_size - done <= CHUNK_SIZE;
        size_t size = last ? section->sh_size - done : CHUNK_SIZE;
        keeper->copied += size;
        if (!pc_elf_read(&keeper->elf, position + done, keeper->chunk, size))
            return false;
        if (section->sh_type != SHT_RELA || last ||
            names_a_target(keeper->chunk, size / sizeof(Elf64_Rela)))
            put(keeper, section->sh_offset + done, keeper->chunk, size);
    }
    return true;
}

static bool is_needed(const Elf64_Shdr *section, const char *name) {
    static const char *const prefixes[] = {".plt", ".iplt", ".eh_frame", ".gnu_debug", ".interp"};
    switch (section->sh_type) {
    case SHT_NOTE:
    case SHT_SYMTAB:
    case SHT_DYNSYM:
    case SHT_STRTAB:
    case SHT_SYMTAB_SHNDX:
    case SHT_DYNAMIC:
    case SHT_GNU_versym:
    case SHT_GNU_verdef:
    case SHT_GNU_verneed:
        return true;
    case SHT_RELA:
        return section->sh_flags & SHF_ALLOC;
    }
    for (size_t i = 0; i < PC_LENGTH(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static void put_headers(struct keeper *keeper, const Elf64_Shdr *sections) {
    Elf64_Ehdr *header = &keeper->elf.header;
    header->e_phnum = (uint16_t)keeper->elf.segment_count;
    put(keeper, header->e_shoff, sections, header->e_shnum * sizeof *sections);
    put(keeper, header->e_phoff, keeper->elf.segments, header->e_phnum * sizeof(Elf64_Phdr));
    put(keeper, 0, header, sizeof *header);
}

/* Of all loaded libraries, only the vDSO has its section headers in memory. */
static bool may_be_vdso(const struct pc_elf *elf) {
    size_t loadable = 0;
    for (size_t i = 0; i < elf->segment_count; i++)
        loadable += elf->segments[i].p_type == PT_LOAD;
    return loadable == 1 && elf->header.e_shoff < VDSO_SIZE_MAX;
}

static bool keep_by_sections(struct keeper *keeper) {
    bool loaded = keeper->elf.layout == PC_LAYOUT_LOADED;
    struct pc_elf_sections sections;
    if ((loaded && !may_be_vdso(&keeper->elf)) || !pc_elf_read_sections(&keeper->elf, &sections))
        return false;
    for (size_t i = 0; i < sections.count; i++) {
        Elf64_Shdr *section = &sections.headers[i];
        if (section->sh_type == SHT_NULL || section->sh_type == SHT_NOBITS)
            continue;
        if (!(loaded || is_needed(section, pc_elf_section_name(&sections, i))) ||
            !copy_section(keeper, section, section->sh_offset)) {
            section->sh_type = SHT_NOBITS;
            section->sh_flags &= ~(uint64_t)SHF_COMPRESSED;
        }
    }
    put_headers(keeper, sections.headers);
    pc_elf_free_sections(&sections);
    return true;
}

/* A section table made up from the segments. */
struct invented {
    Elf64_Shdr sections[PC_SEGMENTS_MAX + 5];
    uint16_t count;
    char names[(PC_SEGMENTS_MAX + 5) * sizeof ".eh_frame_hdr"];
    size_t names_size;
};

static Elf64_Shdr *append(struct invented *table, const char *name, Elf64_Shdr section) {
    section.sh_name = (uint32_t)table->names_size;
    section.sh_addralign = section.sh_addralign ? section.sh_addralign : 1;
    strcpy(table->names + table->names_size, name);
    table->names_size += strlen(name) + 1;
    table->sections[table->count] = section;
    return &table->sections[table->count++];
}

/* Copies a loaded span and describes it as a section. NULL when it cannot be read. */
static Elf64_Shdr *invent(struct keeper *keeper, struct invented *table, const char *name,
                          uint32_t type, uint64_t address, uint64_t size) {
    const struct pc_elf *elf = &keeper->elf;
    const Elf64_Phdr *segment = pc_elf_segment_at(elf, address, size);
    if (!segment || size == 0)
        return NULL;
    Elf64_Shdr section = {.sh_type = type, .sh_flags = SHF_ALLOC, .sh_addr = address};
    section.sh_offset = address - segment->p_vaddr + segment->p_offset;
    section.sh_size = size;
    uint64_t position =
        elf->layout == PC_LAYOUT_LOADED ? address - elf->header_address : section.sh_offset;
    if (type != SHT_NOBITS && !copy_section(keeper, &section, position))
        return NULL;
    return append(table, name, section);
}

static void invent_for_segment(struct keeper *keeper, struct invented *table,
                               const Elf64_Phdr *segment) {
    uint64_t address = segment->p_vaddr, size = segment->p_filesz;
    Elf64_Shdr *section;
    if (segment->p_type == PT_GNU_EH_FRAME)
        invent(keeper, table, ".eh_frame_hdr", SHT_PROGBITS, address, size);
    else if (segment->p_type == PT_NOTE &&
             (section = invent(keeper, table, ".note", SHT_NOTE, address, size)))
        section->sh_addralign = segment->p_align == 8 ? 8 : 4;
    else if (pc_is_code_segment(segment) &&
             (section = invent(keeper, table, ".text", SHT_NOBITS, address, size)))
        section->sh_flags |= SHF_EXECINSTR;
}

/* The symbols still hold the numbers of the original sections. */
static void renumber_symbols(struct keeper *keeper, const struct invented *table,
                             const Elf64_Shdr *section) {
    Elf64_Sym *symbols = pc_elf_copy_address(&keeper->elf, section->sh_addr, section->sh_size);
    if (!symbols)
        return;
    for (size_t i = 0; i < section->sh_size / sizeof *symbols; i++) {
        if (symbols[i].st_shndx == SHN_UNDEF || symbols[i].st_shndx >= SHN_LORESERVE)
            continue;
        symbols[i].st_shndx = SHN_ABS;
        for (uint16_t j = 0; j < table->count; j++)
            if (table->sections[j].sh_flags & SHF_EXECINSTR &&
                symbols[i].st_value - table->sections[j].sh_addr < table->sections[j].sh_size)
                symbols[i].st_shndx = j;
    }
    put(keeper, section->sh_offset, symbols, section->sh_size);
    free(symbols);
}

static void invent_for_symbols(struct keeper *keeper, struct invented *table) {
    struct pc_dynamic_symbols found;
    if (!pc_find_dynamic_symbols(&keeper->elf, &found) ||
        !invent(keeper, table, ".dynstr", SHT_STRTAB, found.names, found.names_size))
        return;
    Elf64_Shdr *section = invent(keeper, table, ".dynsym", SHT_DYNSYM, found.symbols,
                                 found.count * sizeof(Elf64_Sym));
    if (!section)
        return;
    section->sh_link = table->count - 2;
    section->sh_info = 1;
    section->sh_entsize = sizeof(Elf64_Sym);
    renumber_symbols(keeper, table, section);
}

static bool keep_by_segments(struct keeper *keeper) {
    struct pc_elf *elf = &keeper->elf;
    struct invented table = {.count = 1, .names_size = 1};
    uint64_t end = elf->header.e_phoff + elf->segment_count * sizeof(Elf64_Phdr);
    for (size_t i = 0; i < elf->segment_count; i++) {
        const Elf64_Phdr *segment = &elf->segments[i];
        invent_for_segment(keeper, &table, segment);
        if (segment->p_type == PT_LOAD && end < segment->p_offset + segment->p_filesz)
            end = segment->p_offset + segment->p_filesz;
    }
    if (end > OFFSET_MAX)
        return false;
    invent_for_symbols(keeper, &table);
    struct pc_eh_frame unwind_table;
    pc_eh_frame_load(&unwind_table, elf);
    invent(keeper, &table, ".eh_frame", SHT_PROGBITS, unwind_table.address, unwind_table.size);
    pc_eh_frame_free(&unwind_table);

    Elf64_Shdr *names =
        append(&table, ".shstrtab", (Elf64_Shdr){.sh_type = SHT_STRTAB, .sh_offset = end});
    names->sh_size = table.names_size;
    put(keeper, end, table.names, table.names_size);
    elf->header.e_shoff = (end + table.names_size + 7) / 8 * 8;
    elf->header.e_shentsize = sizeof(Elf64_Shdr);
    elf->header.e_shnum = table.count;
    elf->header.e_shstrndx = table.count - 1;
    put_headers(keeper, table.sections);
    return true;
}

bool pc_image_keep(pc_read_fn read, void *source, enum pc_image_layout layout, int out_fd) {
    struct keeper keeper = {.fd = out_fd};
    if (!pc_elf_open(&keeper.elf, read, source, layout) || !(keeper.chunk = malloc(CHUNK_SIZE)))
        return false;
    bool kept = keep_by_sections(&keeper) || keep_by_segments(&keeper);
    free(keeper.chunk);
    return kept && !keeper.write_failed;
}
