#include "elf/symbols.h"

#include <string.h>

#define SYMBOLS_AT_ONCE 512

struct search {
    const struct pc_elf *elf;
    struct pc_elf_sections sections;
    const Elf64_Shdr *names; /* of the table that is being read */
    bool (*matches)(struct search *search, const Elf64_Sym *symbol);
    const struct pc_wanted_data *data;
    uint64_t address;
    struct pc_function_symbol found;
};

static bool read_name(struct search *search, const Elf64_Sym *symbol, size_t most) {
    if (symbol->st_name >= search->names->sh_size)
        return false;
    size_t size =
        PC_MIN(PC_MIN(most, PC_SYMBOL_NAME_SIZE - 1), search->names->sh_size - symbol->st_name);
    search->found.name[size] = '\0';
    return pc_elf_read(search->elf, search->names->sh_offset + symbol->st_name, search->found.name,
                       size);
}

static bool search_table(struct search *search, const Elf64_Shdr *table) {
    Elf64_Sym symbols[SYMBOLS_AT_ONCE];
    uint64_t count = PC_MIN(table->sh_size, PC_PART_MAX) / sizeof *symbols;
    search->names = &search->sections.headers[table->sh_link];
    for (uint64_t done = 0, step; done < count; done += step) {
        step = PC_MIN(count - done, SYMBOLS_AT_ONCE);
        if (!pc_elf_read(search->elf, table->sh_offset + done * sizeof *symbols, symbols,
                         step * sizeof *symbols))
            return false;
        for (Elf64_Sym *symbol = symbols; symbol < symbols + step; symbol++) {
            if (!symbol->st_shndx || symbol->st_shndx >= search->sections.count)
                continue;
            if (search->elf->header.e_type == ET_REL)
                symbol->st_value += search->sections.headers[symbol->st_shndx].sh_addr;
            search->found.address = symbol->st_value;
            search->found.size = symbol->st_size;
            if (search->matches(search, symbol))
                return true;
        }
    }
    return false;
}

static bool search_tables(struct search *search) {
    if (!pc_elf_read_sections(search->elf, &search->sections))
        return false;
    bool found = false;
    for (size_t i = 0; i < search->sections.count && !found; i++) {
        const Elf64_Shdr *table = &search->sections.headers[i];
        found = (table->sh_type == SHT_SYMTAB || table->sh_type == SHT_DYNSYM) &&
                table->sh_link < search->sections.count && search_table(search, table);
    }
    pc_elf_free_sections(&search->sections);
    return found;
}

static bool is_variable(const struct search *search, const Elf64_Sym *symbol) {
    return search->sections.headers[symbol->st_shndx].sh_flags & SHF_WRITE &&
           strcmp(pc_elf_section_name(&search->sections, symbol->st_shndx), ".data.rel.ro");
}

/* Each name costs a read, so the size and the section must rule out most symbols. */
static bool is_the_data(struct search *search, const Elf64_Sym *symbol) {
    const struct pc_wanted_data *wanted = search->data;
    return ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT && symbol->st_size >= wanted->least_size &&
           symbol->st_size <= wanted->greatest_size &&
           (wanted->is_constant || is_variable(search, symbol)) &&
           read_name(search, symbol, strlen(wanted->name) + 1) &&
           !strcmp(search->found.name, wanted->name);
}

bool pc_elf_find_data(const struct pc_elf *elf, const struct pc_wanted_data *wanted,
                      struct pc_data_symbol *found) {
    struct search search = {.elf = elf, .matches = is_the_data, .data = wanted};
    if (!search_tables(&search))
        return false;
    *found = (struct pc_data_symbol){search.found.address, search.found.size};
    return true;
}

static bool is_the_function(struct search *search, const Elf64_Sym *symbol) {
    return ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
           search->address - symbol->st_value < symbol->st_size &&
           read_name(search, symbol, SIZE_MAX) && search->found.name[0];
}

bool pc_elf_find_function(const struct pc_elf *elf, uint64_t address,
                          struct pc_function_symbol *found) {
    struct search search = {.elf = elf, .matches = is_the_function, .address = address};
    if (!search_tables(&search))
        return false;
    *found = search.found;
    return true;
}
