/* The inside of an image, and its cache of how to leave each address. For the unwinder. */
#pragma once

#include "unwind/abi.h"
#include "unwind/no_cfi/machine_code.h"
#include "unwind/cfi.h"

enum pc_rule_kind {
    PC_RULE_EMPTY, /* an unused slot of the cache */
    /* From the tables. */
    PC_RULE_OFFSETS, /* CFA = register + offset, and registers lie at offsets from it */
    PC_RULE_GENERAL, /* anything else: ask pc_row_at */
    PC_RULE_ROOT,
    PC_RULE_DAMAGED,
    /* Without tables. The last two have offsets, which were read off the instructions. */
    PC_RULE_NONE,
    PC_RULE_PROVEN, /* they lead to a return past no call but those that can return */
    PC_RULE_LIKELY, /* they pass a call, which might never return */
};

#define PC_SAVED_MAX 12
/* The cache of a busy image grows from 4 KiB to 512 KiB. */
#define PC_RULE_PAIRS_MIN 32
#define PC_RULE_PAIRS_MAX 4096

/* A row of the CFI table in the form that nearly all rows have, in one cache line. */
struct pc_rule {
    uint64_t address;
    int32_t cfa_offset;
    uint8_t kind, cfa_register, saved_count;
    bool after_call;      /* part of the key: `address` is a return address less one */
    uint32_t saved, lost; /* sets of registers */
    int16_t lowest;       /* among the offsets, which are all negative */
    int16_t offsets[PC_SAVED_MAX];
    uint8_t columns[PC_SAVED_MAX];
};

struct pc_cached_row {
    uint64_t address;
    bool valid;
    struct pc_cfi_row row;
};

struct pc_image {
    struct pc_rule *rules; /* in pairs, the newer one first */
    size_t pair_mask, misses;
    struct pc_cached_row *rows;
    enum pc_arch arch;
    uint64_t entry;
    struct pc_eh_frame table;
    struct pc_machine_code machine_code;
    Elf64_Phdr *segments; /* the executable ones */
    size_t segment_count;
    struct pc_fingerprint fingerprint;
};

/* For generated code, whose ELF addresses are those in memory. NULL when memory is short. */
struct pc_image *pc_image_of_live_code(enum pc_arch arch, pc_live_code_fn code_at);
/* For when the code may have changed. */
void pc_rules_forget(struct pc_image *image);

/* False when the rule has no room for it. */
bool pc_rule_add_saved(struct pc_rule *rule, unsigned column, int64_t offset);
/* False when the rule does not find `column` on the stack. */
bool pc_rule_offset(const struct pc_rule *rule, unsigned column, int64_t *offset);

/* Addresses are ELF addresses. A result is valid until the next lookup in that image. */
const struct pc_cfi_row *pc_row_at(struct pc_image *image, uint64_t address);
const struct pc_rule *pc_rule_compute(struct pc_image *image, uint64_t address, bool after_call);

static inline size_t pc_hash_address(uint64_t address) {
    return (size_t)((address * PC_HASH_FACTOR) >> 40);
}

static inline struct pc_rule *pc_rule_pair(const struct pc_image *image, uint64_t address) {
    return &image->rules[2 * (pc_hash_address(address) & image->pair_mask)];
}

static inline const struct pc_rule *pc_rule_at(struct pc_image *image, uint64_t address,
                                               bool after_call) {
    const struct pc_rule *pair = pc_rule_pair(image, address);
    for (const struct pc_rule *rule = pair; rule < pair + 2; rule++)
        if (rule->address == address && rule->after_call == after_call &&
            rule->kind != PC_RULE_EMPTY)
            return rule;
    return pc_rule_compute(image, address, after_call);
}
