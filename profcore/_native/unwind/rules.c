#include "unwind/rules.h"

#include <stdlib.h>

#include "unwind/no_cfi/lookahead.h"

#define ROW_COUNT 32

bool pc_rule_add_saved(struct pc_rule *rule, unsigned column, int64_t offset) {
    if (rule->saved_count == PC_SAVED_MAX || offset < INT16_MIN || offset > -8)
        return false;
    if (rule->saved_count == 0 || offset < rule->lowest)
        rule->lowest = (int16_t)offset;
    rule->saved |= PC_BIT(column);
    rule->columns[rule->saved_count] = (uint8_t)column;
    rule->offsets[rule->saved_count++] = (int16_t)offset;
    return true;
}

bool pc_rule_offset(const struct pc_rule *rule, unsigned column, int64_t *offset) {
    for (size_t i = 0; i < rule->saved_count; i++) {
        if (rule->columns[i] == column) {
            *offset = rule->offsets[i];
            return true;
        }
    }
    return false;
}

static enum pc_rule_kind compact(const struct pc_cfi_row *row, const struct pc_abi *abi,
                                 struct pc_rule *rule) {
    if (row->registers[row->return_column].kind == PC_CFI_UNDEFINED)
        return PC_RULE_ROOT;
    if (row->signal_frame || row->return_column != abi->return_column ||
        row->cfa.kind != PC_CFI_REGISTER || (uint32_t)row->cfa.operand >= PC_REGISTER_COUNT)
        return PC_RULE_GENERAL;
    rule->cfa_register = (uint8_t)row->cfa.operand;
    rule->cfa_offset = row->cfa_offset;
    for (unsigned column = 0; column < PC_REGISTER_COUNT; column++) {
        struct pc_cfi_rule stated = row->registers[column];
        if (stated.kind == PC_CFI_UNDEFINED)
            rule->lost |= PC_BIT(column);
        else if (stated.kind != PC_CFI_UNSTATED &&
                 (stated.kind != PC_CFI_OFFSET || column == abi->sp ||
                  !pc_rule_add_saved(rule, column, stated.operand)))
            return PC_RULE_GENERAL;
    }
    return PC_RULE_OFFSETS;
}

static void insert(struct pc_image *image, const struct pc_rule *rule) {
    struct pc_rule *pair = pc_rule_pair(image, rule->address);
    pair[1] = pair[0];
    pair[0] = *rule;
}

static void grow(struct pc_image *image) {
    size_t pairs = image->pair_mask + 1;
    struct pc_rule *old = image->rules, *larger = calloc(4 * pairs, sizeof *larger);
    image->misses = 0;
    if (!larger)
        return;
    image->rules = larger;
    image->pair_mask = 2 * pairs - 1;
    for (size_t i = 2 * pairs; i-- > 0;)
        if (old[i].kind != PC_RULE_EMPTY)
            insert(image, &old[i]);
    free(old);
}

void pc_rules_forget(struct pc_image *image) {
    memset(image->rules, 0, 2 * (image->pair_mask + 1) * sizeof *image->rules);
    image->misses = 0;
}

const struct pc_rule *pc_rule_compute(struct pc_image *image, uint64_t address, bool after_call) {
    struct pc_rule rule = {.address = address, .after_call = after_call};
    struct pc_fde fde = {0};
    struct pc_cfi_row row;
    if (!pc_eh_frame_find(&image->table, address, &fde))
        rule.kind = pc_look_ahead(image, &rule);
    else if (!pc_cfi_row(&image->table, &fde, address, &row))
        rule.kind = PC_RULE_DAMAGED;
    else
        rule.kind = compact(&row, pc_abi_of(image->arch), &rule);
    if (++image->misses > image->pair_mask / 2 && image->pair_mask + 1 < PC_RULE_PAIRS_MAX)
        grow(image);
    insert(image, &rule);
    return pc_rule_pair(image, address);
}

const struct pc_cfi_row *pc_row_at(struct pc_image *image, uint64_t address) {
    if (!image->rows && !(image->rows = calloc(ROW_COUNT, sizeof *image->rows)))
        return NULL;
    struct pc_cached_row *cached = &image->rows[pc_hash_address(address) % ROW_COUNT];
    if (!cached->valid || cached->address != address) {
        struct pc_fde fde = {0};
        cached->address = address;
        cached->valid = pc_eh_frame_find(&image->table, address, &fde) &&
                        pc_cfi_row(&image->table, &fde, address, &cached->row);
    }
    return cached->valid ? &cached->row : NULL;
}
