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
/* The headers, and the blocks that sections fill only in part. */
#define OVERHEAD (32 * 1024)
#define VDSO_SIZE_MAX (64 * 1024)

struct copier {
    struct pc_elf elf;
    int fd; /* -1: only count */
    void *chunk;
    uint64_t copied;
    bool write_failed;
};

static void put(struct copier *copier, uint64_t offset, const void *bytes, size_t size) {
    for (size_t done = 0; copier->fd >= 0 && done < size && !copier->write_failed;) {
        ssize_t written =
            pwrite(copier->fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            copier->write_failed = true;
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
static bool copy_section(struct copier *copier, const Elf64_Shdr *section, uint64_t position) {
    if (section->sh_offset > OFFSET_MAX || section->sh_size > WRITTEN_MAX - copier->copied)
        return false;
    if (copier->fd < 0) {
        copier->copied += section->sh_size;
        return true;
    }
    for (uint64_t done = 0; done < section->sh_size && !copier->write_failed; done += CHUNK_SIZE) {
        bool last = section->sh_size - done <= CHUNK_SIZE;
        size_t size = last ? section->sh_size - done : CHUNK_SIZE;
        copier->copied += size;
        if (!pc_elf_read(&copier->elf, position + done, copier->chunk, size))
            return false;
        if (section->sh_type != SHT_RELA || last ||
            names_a_target(copier->chunk, size / sizeof(Elf64_Rela)))
            put(copier, section->sh_offset + done, copier->chunk, size);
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

static void put_headers(struct copier *copier, const Elf64_Shdr *sections) {
    Elf64_Ehdr *header = &copier->elf.header;
    header->e_phnum = (uint16_t)copier->elf.segment_count;
    put(copier, header->e_shoff, sections, header->e_shnum * sizeof *sections);
    put(copier, header->e_phoff, copier->elf.segments, header->e_phnum * sizeof(Elf64_Phdr));
    put(copier, 0, header, sizeof *header);
}

/* Of all loaded libraries, only the vDSO has its section headers in memory. */
static bool may_be_vdso(const struct pc_elf *elf) {
    size_t loadable = 0;
    for (size_t i = 0; i < elf->segment_count; i++)
        loadable += elf->segments[i].p_type == PT_LOAD;
    return loadable == 1 && elf->header.e_shoff < VDSO_SIZE_MAX;
}

static bool copy_by_sections(struct copier *copier) {
    bool loaded = copier->elf.layout == PC_LAYOUT_LOADED;
    struct pc_elf_sections sections;
    if ((loaded && !may_be_vdso(&copier->elf)) || !pc_elf_read_sections(&copier->elf, &sections))
        return false;
    for (size_t i = 0; i < sections.count; i++) {
        Elf64_Shdr *section = &sections.headers[i];
        if (section->sh_type == SHT_NULL || section->sh_type == SHT_NOBITS)
            continue;
        if (!(loaded || is_needed(section, pc_elf_section_name(&sections, i))) ||
            !copy_section(copier, section, section->sh_offset)) {
            section->sh_type = SHT_NOBITS;
            section->sh_flags &= ~(uint64_t)SHF_COMPRESSED;
        }
    }
    put_headers(copier, sections.headers);
    pc_elf_free_sections(&sections);
    return true;
}

/* A section table made up from the segments. */
struct section_table {
    Elf64_Shdr sections[PC_SEGMENTS_MAX + 5];
    uint16_t count;
    char names[(PC_SEGMENTS_MAX + 5) * sizeof ".eh_frame_hdr"];
    size_t names_size;
};

static Elf64_Shdr *append(struct section_table *table, const char *name, Elf64_Shdr section) {
    section.sh_name = (uint32_t)table->names_size;
    section.sh_addralign = section.sh_addralign ? section.sh_addralign : 1;
    strcpy(table->names + table->names_size, name);
    table->names_size += strlen(name) + 1;
    table->sections[table->count] = section;
    return &table->sections[table->count++];
}

/* Copies a loaded span and describes it as a section. NULL when it cannot be read. */
static Elf64_Shdr *add_section(struct copier *copier, struct section_table *table, const char *name,
                               uint32_t type, uint64_t address, uint64_t size) {
    const struct pc_elf *elf = &copier->elf;
    const Elf64_Phdr *segment = pc_elf_segment_at(elf, address, size);
    if (!segment || size == 0)
        return NULL;
    Elf64_Shdr section = {.sh_type = type, .sh_flags = SHF_ALLOC, .sh_addr = address};
    section.sh_offset = address - segment->p_vaddr + segment->p_offset;
    section.sh_size = size;
    uint64_t position =
        elf->layout == PC_LAYOUT_LOADED ? address - elf->header_address : section.sh_offset;
    if (type != SHT_NOBITS && !copy_section(copier, &section, position))
        return NULL;
    return append(table, name, section);
}

static void add_for_segment(struct copier *copier, struct section_table *table,
                            const Elf64_Phdr *segment) {
    uint64_t address = segment->p_vaddr, size = segment->p_filesz;
    Elf64_Shdr *section;
    if (segment->p_type == PT_GNU_EH_FRAME)
        add_section(copier, table, ".eh_frame_hdr", SHT_PROGBITS, address, size);
    else if (segment->p_type == PT_NOTE &&
             (section = add_section(copier, table, ".note", SHT_NOTE, address, size)))
        section->sh_addralign = segment->p_align == 8 ? 8 : 4;
    else if (pc_is_code_segment(segment) &&
             (section = add_section(copier, table, ".text", SHT_NOBITS, address, size)))
        section->sh_flags |= SHF_EXECINSTR;
}

/* The symbols still hold the numbers of the original sections. */
static void renumber_symbols(struct copier *copier, const struct section_table *table,
                             const Elf64_Shdr *section) {
    Elf64_Sym *symbols = pc_elf_copy_address(&copier->elf, section->sh_addr, section->sh_size);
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
    put(copier, section->sh_offset, symbols, section->sh_size);
    free(symbols);
}

static void add_for_symbols(struct copier *copier, struct section_table *table) {
    struct pc_dynamic_symbols found;
    if (!pc_find_dynamic_symbols(&copier->elf, &found) ||
        !add_section(copier, table, ".dynstr", SHT_STRTAB, found.names, found.names_size))
        return;
    Elf64_Shdr *section = add_section(copier, table, ".dynsym", SHT_DYNSYM, found.symbols,
                                      found.count * sizeof(Elf64_Sym));
    if (!section)
        return;
    section->sh_link = table->count - 2;
    section->sh_info = 1;
    section->sh_entsize = sizeof(Elf64_Sym);
    renumber_symbols(copier, table, section);
}

static bool copy_by_segments(struct copier *copier) {
    struct pc_elf *elf = &copier->elf;
    struct section_table table = {.count = 1, .names_size = 1};
    uint64_t end = elf->header.e_phoff + elf->segment_count * sizeof(Elf64_Phdr);
    for (size_t i = 0; i < elf->segment_count; i++) {
        const Elf64_Phdr *segment = &elf->segments[i];
        add_for_segment(copier, &table, segment);
        if (segment->p_type == PT_LOAD && end < segment->p_offset + segment->p_filesz)
            end = segment->p_offset + segment->p_filesz;
    }
    if (end > OFFSET_MAX)
        return false;
    add_for_symbols(copier, &table);
    struct pc_eh_frame unwind_table;
    pc_eh_frame_load(&unwind_table, elf);
    add_section(copier, &table, ".eh_frame", SHT_PROGBITS, unwind_table.address, unwind_table.size);
    pc_eh_frame_free(&unwind_table);

    Elf64_Shdr *names =
        append(&table, ".shstrtab", (Elf64_Shdr){.sh_type = SHT_STRTAB, .sh_offset = end});
    names->sh_size = table.names_size;
    put(copier, end, table.names, table.names_size);
    elf->header.e_shoff = (end + table.names_size + 7) / 8 * 8;
    elf->header.e_shentsize = sizeof(Elf64_Shdr);
    elf->header.e_shnum = table.count;
    elf->header.e_shstrndx = table.count - 1;
    put_headers(copier, table.sections);
    return true;
}

static bool run(struct copier *copier, pc_read_fn read, void *source, enum pc_image_layout layout) {
    if (!pc_elf_open(&copier->elf, read, source, layout) || !(copier->chunk = malloc(CHUNK_SIZE)))
        return false;
    bool copied = copy_by_sections(copier) || copy_by_segments(copier);
    free(copier->chunk);
    return copied && !copier->write_failed;
}

bool pc_copy_symbols(pc_read_fn read, void *source, enum pc_image_layout layout, int out_fd) {
    return run(&(struct copier){.fd = out_fd}, read, source, layout);
}

uint64_t pc_symbol_copy_size(pc_read_fn read, void *source, enum pc_image_layout layout) {
    struct copier copier = {.fd = -1};
    run(&copier, read, source, layout);
    return copier.copied + OVERHEAD;
}
