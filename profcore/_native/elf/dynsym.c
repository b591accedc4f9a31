#include "elf/dynsym.h"

#include <string.h>

#define TAGS_MAX 512
#define BIAS_UNIT 4096 /* the smallest page */
#define BIASES_MAX (1 << 18)
#define BUCKETS_MAX (1 << 22)
#define CHAIN_MAX 4096

struct tags {
    uint64_t symbols, names, names_size, hash, gnu_hash;
};

static bool read_tags(const struct pc_elf *elf, struct tags *tags) {
    const Elf64_Phdr *segment = pc_elf_segment(elf, PT_DYNAMIC);
    Elf64_Dyn entries[TAGS_MAX];
    if (!segment)
        return false;
    size_t size = PC_MIN(segment->p_filesz, sizeof entries);
    if (!pc_elf_read_address(elf, segment->p_vaddr, entries, size))
        return false;
    *tags = (struct tags){0};
    for (size_t i = 0; i < size / sizeof *entries && entries[i].d_tag != DT_NULL; i++) {
        uint64_t value = entries[i].d_un.d_val;
        if (entries[i].d_tag == DT_SYMTAB)
            tags->symbols = value;
        else if (entries[i].d_tag == DT_STRTAB)
            tags->names = value;
        else if (entries[i].d_tag == DT_STRSZ)
            tags->names_size = value;
        else if (entries[i].d_tag == DT_HASH)
            tags->hash = value;
        else if (entries[i].d_tag == DT_GNU_HASH)
            tags->gnu_hash = value;
    }
    return tags->symbols && tags->names && tags->names_size > 1 && (tags->hash || tags->gnu_hash);
}

struct gnu_hash {
    uint32_t bucket_count, first_symbol, filter_words, shift;
};

static bool read_gnu_hash(const struct pc_elf *elf, uint64_t address, struct gnu_hash *hash) {
    return pc_elf_read_address(elf, address, hash, sizeof *hash) && hash->bucket_count > 0 &&
           hash->bucket_count <= BUCKETS_MAX && hash->shift < 64 &&
           __builtin_popcount(hash->filter_words) == 1;
}

/* The table does not state its length: the last symbol ends the chain that starts last. */
static uint64_t count_by_gnu_hash(const struct pc_elf *elf, uint64_t address) {
    struct gnu_hash hash;
    if (!read_gnu_hash(elf, address, &hash))
        return 0;
    uint64_t buckets = address + sizeof hash + UINT64_C(8) * hash.filter_words, last = 0;
    uint32_t words[1024];
    for (uint64_t done = 0; done < hash.bucket_count; done += 1024) {
        size_t count = PC_MIN(hash.bucket_count - done, 1024);
        if (!pc_elf_read_address(elf, buckets + 4 * done, words, 4 * count))
            return 0;
        for (size_t i = 0; i < count; i++)
            last = PC_MAX(words[i], last);
    }
    if (last < hash.first_symbol)
        return hash.first_symbol;
    uint64_t chains = buckets + UINT64_C(4) * hash.bucket_count;
    for (uint64_t symbol = last; symbol < last + CHAIN_MAX; symbol++) {
        if (!pc_elf_read_address(elf, chains + 4 * (symbol - hash.first_symbol), words, 4))
            return 0;
        if (words[0] & 1)
            return symbol + 1;
    }
    return 0;
}

/* Whether the tables look right once `bias` is taken off their addresses. */
static bool fits(const struct pc_elf *elf, const struct tags *tags, uint64_t bias) {
    static const Elf64_Sym null_symbol;
    Elf64_Sym first[2];
    struct gnu_hash hash;
    char start[2], end[2];
    uint64_t names = tags->names - bias;
    return pc_elf_segment_at(elf, names, tags->names_size) &&
           pc_elf_read_address(elf, tags->symbols - bias, first, sizeof first) &&
           memcmp(&first[0], &null_symbol, sizeof null_symbol) == 0 &&
           memcmp(&first[1], &null_symbol, sizeof null_symbol) != 0 &&
           first[1].st_name < tags->names_size && pc_elf_read_address(elf, names, start, 2) &&
           !start[0] && start[1] &&
           pc_elf_read_address(elf, names + tags->names_size - 2, end, 2) && !end[1] &&
           (!tags->gnu_hash || read_gnu_hash(elf, tags->gnu_hash - bias, &hash));
}

/* glibc adds the load address to these tags, and musl does not. It is a whole number of pages,
 * which leaves one candidate for each page of the library; nearly always the first is right. */
static bool find_bias(const struct pc_elf *elf, const struct tags *tags, uint64_t *bias) {
    *bias = 0;
    if (fits(elf, tags, 0))
        return true;
    if (elf->layout != PC_LAYOUT_LOADED)
        return false;
    *bias = (tags->symbols - elf->header_address) / BIAS_UNIT * BIAS_UNIT;
    for (size_t tried = 0; tried < BIASES_MAX && *bias; tried++, *bias -= BIAS_UNIT)
        if (fits(elf, tags, *bias))
            return true;
    return false;
}

bool pc_find_dynamic_symbols(const struct pc_elf *elf, struct pc_dynamic_symbols *found) {
    struct tags tags;
    uint64_t bias;
    uint32_t hash[2];
    if (!read_tags(elf, &tags) || !find_bias(elf, &tags, &bias))
        return false;
    *found =
        (struct pc_dynamic_symbols){tags.symbols - bias, 0, tags.names - bias, tags.names_size};
    if (tags.gnu_hash)
        found->count = count_by_gnu_hash(elf, tags.gnu_hash - bias);
    else if (pc_elf_read_address(elf, tags.hash - bias, hash, sizeof hash))
        found->count = hash[1];
    return found->count > 0;
}
