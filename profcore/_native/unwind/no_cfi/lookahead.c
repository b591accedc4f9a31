#include "unwind/no_cfi/lookahead.h"

#include <stdlib.h>

#include "unwind/no_cfi/decode.h"
#include "unwind/no_cfi/returning.h"

#define INSTRUCTIONS_MAX 4096
#define STORES_MAX 32
#define PENDING_MAX 32
#define VISITED_SIZE 2048 /* a power of two */
#define OFFSET_MAX (1 << 30)

/* A value in terms of the registers at the start: base + offset, or the word found there. */
struct value {
    enum { UNKNOWN, SUM, LOADED } kind : 8;
    uint8_t base;
    int32_t offset;
};

struct path {
    uint64_t address;
    struct value registers[PC_REGISTER_COUNT];
    struct value highest_call; /* SP at a call */
    size_t store_count;
    struct {
        struct value slot, value;
    } stores[STORES_MAX];
};

struct search {
    const struct pc_image *image;
    const struct pc_abi *abi;
    /* Each includes those before. */
    enum trust { STRAIGHT_CODE, PROVEN_CALLS, CALLS_RETURN, JUMPS_LEAVE } trust;
    size_t budget, pending_count, visited_count;
    struct path pending[PENDING_MAX];
    uint64_t visited[VISITED_SIZE]; /* the targets of jumps */
};

static struct value value_of(const struct path *path, unsigned column, int64_t addend) {
    if (column == PC_NO_COLUMN)
        return (struct value){UNKNOWN, 0, 0};
    struct value value = path->registers[column];
    int64_t offset = value.offset + addend;
    if (addend != 0 && (value.kind != SUM || offset > OFFSET_MAX || offset < -OFFSET_MAX))
        value.kind = UNKNOWN;
    value.offset = (int32_t)offset;
    return value;
}

static size_t find_store(const struct path *path, struct value slot) {
    size_t i = 0;
    while (i < path->store_count &&
           (path->stores[i].slot.base != slot.base || path->stores[i].slot.offset != slot.offset))
        i++;
    return i;
}

static struct value load(const struct path *path, struct value slot) {
    if (slot.kind != SUM)
        return (struct value){UNKNOWN, 0, 0};
    size_t i = find_store(path, slot);
    return i < path->store_count ? path->stores[i].value
                                 : (struct value){LOADED, slot.base, slot.offset};
}

static bool is_preserved(const struct pc_abi *abi, unsigned column) {
    return (abi->preserved | PC_BIT(abi->sp) | PC_BIT(abi->return_column)) & PC_BIT(column);
}

/* Remembers a store only if it saves what a caller could get back. False when there is no room. */
static bool store(const struct pc_abi *abi, struct path *path, struct value slot, unsigned column) {
    if (slot.kind != SUM)
        return true;
    struct value value = value_of(path, column, 0);
    size_t i = find_store(path, slot);
    if (i == path->store_count) {
        if (value.kind == UNKNOWN || !is_preserved(abi, value.kind == SUM ? value.base : column))
            return true;
        if (path->store_count++ == STORES_MAX)
            return false;
    }
    path->stores[i].slot = slot;
    path->stores[i].value = value;
    return true;
}

static bool apply(const struct pc_abi *abi, struct path *path, struct pc_effect effect) {
    struct value sum = value_of(path, effect.base, effect.offset);
    if (effect.kind == PC_EFFECT_STORE)
        return store(abi, path, sum, effect.column);
    if (effect.column != PC_NO_COLUMN)
        path->registers[effect.column] = effect.kind == PC_EFFECT_LOAD ? load(path, sum) : sum;
    return true;
}

static void pass_call(const struct pc_abi *abi, struct path *path) {
    struct value sp = path->registers[abi->sp], *highest = &path->highest_call;
    if (highest->kind != SUM || sp.base != highest->base || sp.offset > highest->offset)
        *highest = sp;
    for (unsigned column = 0; column < PC_REGISTER_COUNT; column++)
        if (column != abi->sp && !(abi->preserved & PC_BIT(column)))
            path->registers[column].kind = UNKNOWN;
}

/* Turns the state at a return into a rule. */
static bool conclude(const struct search *search, struct path *path, struct pc_rule *out) {
    const struct pc_abi *abi = search->abi;
    struct value cfa = path->registers[abi->sp];
    if (search->image->arch == PC_ARCH_X86_64) {
        path->registers[abi->return_column] = load(path, cfa);
        cfa = value_of(path, abi->sp, 8);
    }
    if (cfa.kind != SUM || !is_preserved(abi, cfa.base))
        return false;
    /* A function that calls has a frame, which it pops before it returns. A return at the depth of
     * a call means that the call never returned, and the path has run into the next function. */
    if (path->highest_call.kind == SUM && path->highest_call.base == cfa.base &&
        cfa.offset - 16 < path->highest_call.offset)
        return false;
    struct pc_rule rule = *out;
    rule.cfa_register = cfa.base;
    rule.cfa_offset = cfa.offset;
    for (unsigned column = 0; column < PC_REGISTER_COUNT; column++) {
        struct value value = path->registers[column];
        if (column == abi->sp || !is_preserved(abi, column) ||
            (value.kind == SUM && value.base == column && value.offset == 0))
            continue;
        if (value.kind != LOADED || value.base != cfa.base ||
            !pc_rule_add_saved(&rule, column, (int64_t)value.offset - cfa.offset))
            rule.lost |= PC_BIT(column);
    }
    /* A return address from below SP has yet to be put there, as in vfork. */
    struct value returned = path->registers[abi->return_column];
    if (rule.lost & PC_BIT(abi->return_column) || (returned.base == abi->sp && returned.offset < 0))
        return false;
    *out = rule;
    return true;
}

/* False when the search has been there before. */
static bool visit(struct search *search, uint64_t address) {
    size_t slot = pc_hash_address(address) % VISITED_SIZE;
    for (; search->visited[slot]; slot = (slot + 1) % VISITED_SIZE)
        if (search->visited[slot] == address)
            return false;
    search->visited[slot] = address;
    if (++search->visited_count == VISITED_SIZE / 2)
        search->budget = 0;
    return true;
}

static bool starts_function(const struct pc_image *image, uint64_t address) {
    struct pc_fde fde = {0};
    return pc_eh_frame_find(&image->table, address, &fde) && fde.start == address;
}

static bool may_pass(struct search *search, uint64_t return_address) {
    return search->trust == PROVEN_CALLS
               ? pc_call_returns(search->image, return_address, &search->budget)
               : search->trust >= CALLS_RETURN;
}

static bool follow(struct search *search, struct path *path, struct pc_rule *rule) {
    const struct pc_image *image = search->image;
    while (search->budget > 0) {
        search->budget--;
        struct pc_instruction instruction =
            (image->arch == PC_ARCH_X86_64 ? pc_decode_x86_64 : pc_decode_aarch64)(
                &image->machine_code, path->address);
        bool leaves = instruction.is_computed_jump && search->trust == JUMPS_LEAVE;
        enum pc_flow flow = leaves ? PC_FLOW_LEAVE : instruction.flow;
        if (flow == PC_FLOW_UNKNOWN ||
            (flow == PC_FLOW_CALL && !may_pass(search, instruction.next)))
            return false;
        for (size_t i = 0; i < instruction.effect_count; i++)
            if (!apply(search->abi, path, instruction.effects[i]))
                return false;
        if (flow == PC_FLOW_LEAVE ||
            (flow == PC_FLOW_JUMP && starts_function(image, instruction.target)))
            return conclude(search, path, rule);
        if (flow == PC_FLOW_CALL)
            pass_call(search->abi, path);
        /* The way out is mostly forward, so that side of a branch comes first. */
        bool taken = flow == PC_FLOW_JUMP ||
                     (flow == PC_FLOW_BRANCH && instruction.target > instruction.next);
        if (flow == PC_FLOW_BRANCH && search->pending_count < PENDING_MAX) {
            path->address = taken ? instruction.next : instruction.target;
            search->pending[search->pending_count++] = *path;
        }
        path->address = taken ? instruction.target : instruction.next;
        if (taken && !visit(search, path->address))
            return false;
    }
    return false;
}

static bool find_return(struct search *search, enum trust trust, struct pc_rule *rule) {
    struct path path = {.address = rule->address + rule->after_call};
    for (unsigned column = 0; column < PC_REGISTER_COUNT; column++)
        path.registers[column] = (struct value){SUM, (uint8_t)column, 0};
    if (rule->after_call)
        pass_call(search->abi, &path);
    search->trust = trust;
    search->budget = INSTRUCTIONS_MAX;
    if (rule->after_call && !may_pass(search, path.address))
        return false;
    search->pending[0] = path;
    search->pending_count = 1;
    search->visited_count = 0;
    memset(search->visited, 0, sizeof search->visited);
    while (search->pending_count > 0 && search->budget > 0) {
        path = search->pending[--search->pending_count];
        if (visit(search, path.address) && follow(search, &path, rule))
            return true;
    }
    return false;
}

enum pc_rule_kind pc_look_ahead(const struct pc_image *image, struct pc_rule *rule) {
    struct search *search;
    if (pc_machine_code_at(&image->machine_code, rule->address).failed ||
        !(search = malloc(sizeof *search)))
        return PC_RULE_NONE;
    search->image = image;
    search->abi = pc_abi_of(image->arch);
    enum pc_rule_kind kind = PC_RULE_NONE;
    if (find_return(search, STRAIGHT_CODE, rule) || find_return(search, PROVEN_CALLS, rule))
        kind = PC_RULE_PROVEN;
    else if (find_return(search, CALLS_RETURN, rule) ||
             (image->machine_code.has_tail_jumps && find_return(search, JUMPS_LEAVE, rule)))
        kind = PC_RULE_LIKELY;
    free(search);
    return kind;
}
