#include "elf/loaded.h"

#include <string.h>

const Elf64_Phdr *pc_loaded_segment(const struct pc_loaded *object, uint32_t type,
                                    uint64_t address) {
    for (const Elf64_Phdr *each = object->segments; each < object->segments + object->segment_count;
         each++)
        if (each->p_type == type && address - object->bias - each->p_vaddr < each->p_memsz)
            return each;
    return NULL;
}

/* glibc has added the bias to these, except in the vDSO. musl has not. */
static const void *address_of(const struct pc_loaded *object, uint64_t value) {
    return (const void *)(pc_loaded_segment(object, PT_LOAD, value) ? value : object->bias + value);
}

bool pc_loaded_open(struct pc_loaded *object, uint64_t bias, const Elf64_Phdr *segments,
                    size_t count) {
    *object = (struct pc_loaded){.bias = bias, .segments = segments, .segment_count = count};
    const Elf64_Dyn *entry = NULL;
    for (size_t i = 0; i < count; i++)
        if (segments[i].p_type == PT_DYNAMIC)
            entry = (const Elf64_Dyn *)(bias + segments[i].p_vaddr);
    struct pc_relocations *data = &object->relocations[0], *calls = &object->relocations[1];
    size_t relative = 0;
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        uint64_t value = entry->d_un.d_val;
        if (entry->d_tag == DT_SYMTAB)
            object->symbols = address_of(object, value);
        else if (entry->d_tag == DT_STRTAB)
            object->names = address_of(object, value);
        else if (entry->d_tag == DT_HASH)
            object->hash = address_of(object, value);
        else if (entry->d_tag == DT_GNU_HASH)
            object->gnu_hash = address_of(object, value);
        else if (entry->d_tag == DT_RELA || entry->d_tag == DT_JMPREL)
            (entry->d_tag == DT_RELA ? data : calls)->first = address_of(object, value);
        else if (entry->d_tag == DT_RELASZ || entry->d_tag == DT_PLTRELSZ)
            (entry->d_tag == DT_RELASZ ? data : calls)->count = value / sizeof(Elf64_Rela);
        else if (entry->d_tag == DT_RELACOUNT)
            relative = value;
    }
    if (data->first && relative <= data->count)
        *data = (struct pc_relocations){data->first + relative, data->count - relative};
    return object->symbols && object->names;
}

static bool defines(const struct pc_loaded *object, uint32_t index, const char *name) {
    const Elf64_Sym *symbol = &object->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && !strcmp(object->names + symbol->st_name, name);
}

static const Elf64_Sym *by_gnu_hash(const struct pc_loaded *object, const char *name) {
    const uint32_t *header = object->gnu_hash, bucket_count = header[0], first = header[1];
    const uint32_t *buckets = header + 4 + 2 * header[2], *chains = buckets + bucket_count;
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (uint8_t)*letter;
    for (uint32_t i = bucket_count ? buckets[hash % bucket_count] : 0; i && i >= first; i++) {
        if (defines(object, i, name))
            return &object->symbols[i];
        if (chains[i - first] & 1)
            break;
    }
    return NULL;
}

const Elf64_Sym *pc_loaded_symbol(const struct pc_loaded *object, const char *name) {
    if (object->gnu_hash)
        return by_gnu_hash(object, name);
    for (uint32_t i = 1; object->hash && i < object->hash[1]; i++)
        if (defines(object, i, name))
            return &object->symbols[i];
    return NULL;
}
