/* A leaf's caller has left no trace on the stack but its own return address, and the instruction
 * before that address names it. So a word above the SP counts as that address only if
 * - the instruction before it calls a function that calls the leaf,
 * - that function, at that call, has its return address at just this distance from the SP,
 * - unwinding from there gets as far as the copy of the stack goes,
 * - and no other function passes these checks, as a word left by an earlier call might. */
#include "unwind/waiting_aarch64.h"

#include <stdlib.h>

#include "unwind/no_cfi/decode.h"
#include "unwind/rules.h"

enum { FP = 29, LR = 30, SP = 31 };

#define FUNCTION_MAX (64 * 1024)
#define SEARCH_BYTES 1024
#define TAIL_CALLS_MAX 2
#define CACHE_SIZE 2048
#define BTI_C 0xd503245f

struct search {
    const struct pc_unwind_input *input;
    pc_code_reader_fn read;
    uint64_t leaf;   /* where its function starts */
    uint64_t offset; /* of the word in question, from the SP */
};

struct function {
    const struct pc_code_range *code;
    struct pc_code_span span; /* at the addresses where it runs */
};

/* A call of the leaf, and the frame that makes it. */
struct caller {
    uint64_t function, link;
    int32_t fp_offset;   /* from the SP, or -1 where the frame does not go by x29 */
    uint8_t count;       /* of the functions that fit: 0, 1, or 2 for more */
    bool is_one_of_many; /* the function has other calls that fit */
};

/* The start of the function that holds `address`, or 0. */
static uint64_t function_at(const struct search *search, uint64_t address,
                            struct function *function) {
    const struct pc_code_range *code = search->input->find_code(search->input->modules, address);
    struct pc_fde fde = {0};
    if (!code || !code->image || !pc_eh_frame_find(&code->image->table, address - code->bias, &fde))
        return 0;
    *function = (struct function){code, {fde.start + code->bias, fde.size, NULL}};
    return function->span.address;
}

/* If it succeeds, free `span.bytes`. */
static bool load_function(const struct search *search, uint64_t address, struct function *out) {
    struct pc_code_span *span = &out->span;
    if (!function_at(search, address, out) || span->size > FUNCTION_MAX ||
        !(span->bytes = malloc(span->size)))
        return false;
    if (search->read(span->address, span->bytes, span->size))
        return true;
    free(span->bytes);
    return false;
}

static bool holds(const struct function *function, uint64_t address) {
    return address - function->span.address < function->span.size;
}

static struct pc_instruction decode(struct function *function, uint64_t address) {
    return pc_decode_aarch64(&(struct pc_machine_code){.spans = &function->span, .count = 1},
                             address);
}

/* Where a PLT stub leads: it starts with adrp x16 and ldr x17. Any other address leads to itself.
 */
static uint64_t past_plt(const struct search *search, uint64_t address) {
    uint32_t words[3];
    if (!search->read(address, words, sizeof words))
        return address;
    size_t first = words[0] == BTI_C;
    uint32_t adrp = words[first], ldr = words[first + 1];
    if ((adrp & 0x9f00001f) != 0x90000010 || (ldr & 0xffc003ff) != 0xf9400211)
        return address;
    uint64_t pages = pc_extend_sign((adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3), 21);
    uint64_t page = ((address + 4 * first) & ~UINT64_C(0xfff)) + (pages << 12), target;
    return search->read(page + 8 * (ldr >> 10 & 0xfff), &target, sizeof target) ? target : address;
}

static bool is_tail_call(const struct function *function, struct pc_instruction instruction) {
    return instruction.flow == PC_FLOW_JUMP && !holds(function, instruction.target);
}

static bool leads_to_leaf(const struct search *search, uint64_t target, int tail_calls) {
    struct function function;
    target = past_plt(search, target);
    if (function_at(search, target, &function) == search->leaf)
        return true;
    if (!tail_calls || !load_function(search, target, &function))
        return false;
    bool found = false;
    for (uint64_t at = function.span.address; !found && holds(&function, at); at += 4) {
        struct pc_instruction instruction = decode(&function, at);
        found = is_tail_call(&function, instruction) &&
                leads_to_leaf(search, instruction.target, tail_calls - 1);
    }
    free(function.span.bytes);
    return found;
}

/* How far x29 is above the SP once the prologue is over, or -1 for a frame of no fixed size. */
static int32_t measure_frame(struct function *function) {
    int64_t size = -1;
    bool in_prologue = false;
    for (uint64_t at = function->span.address; holds(function, at); at += 4) {
        struct pc_instruction instruction = decode(function, at);
        in_prologue &= instruction.flow == PC_FLOW_NEXT;
        for (size_t i = 0; i < instruction.effect_count; i++) {
            struct pc_effect effect = instruction.effects[i];
            bool from_sp = effect.kind == PC_EFFECT_SET && effect.base == SP;
            if (effect.column == FP && from_sp) {
                if (size >= 0)
                    return -1;
                size = effect.offset;
                in_prologue = true;
            } else if (effect.column != SP || effect.kind == PC_EFFECT_STORE) {
                continue;
            } else if (!from_sp) {
                return -1;
            } else if (size >= 0 && effect.offset < 0) {
                if (!in_prologue)
                    return -1;
                size -= effect.offset;
            }
        }
    }
    return size <= INT32_MAX ? (int32_t)size : -1;
}

/* Notes the call at `address` if its frame has its return address where the word is. */
static void consider_call(const struct search *search, struct function *function, uint64_t address,
                          struct caller *found) {
    const struct pc_code_range *code = function->code;
    const struct pc_rule *rule = pc_rule_at(code->image, address + 3 - code->bias, true);
    int64_t offset;
    if (rule->kind != PC_RULE_OFFSETS || !pc_rule_offset(rule, LR, &offset))
        return;
    int32_t fp_offset = rule->cfa_register == FP ? measure_frame(function) : -1;
    if ((rule->cfa_register != SP && fp_offset < 0) ||
        PC_MAX(fp_offset, 0) + (int64_t)rule->cfa_offset + offset != (int64_t)search->offset)
        return;
    if (!found->count)
        *found = (struct caller){function->span.address, address + 4, fp_offset, 1, false};
    else if (found->function == function->span.address)
        found->is_one_of_many = true;
    else
        found->count = 2;
}

static void find_calls(const struct search *search, uint64_t target, int tail_calls,
                       struct caller *found) {
    struct function function;
    if (!load_function(search, past_plt(search, target), &function))
        return;
    for (uint64_t at = function.span.address; holds(&function, at); at += 4) {
        struct pc_instruction instruction = decode(&function, at);
        if (instruction.flow == PC_FLOW_CALL && instruction.target &&
            leads_to_leaf(search, instruction.target, TAIL_CALLS_MAX))
            consider_call(search, &function, at, found);
        else if (tail_calls && is_tail_call(&function, instruction))
            find_calls(search, instruction.target, tail_calls - 1, found);
    }
    free(function.span.bytes);
}

/* Tells a library from another that is later loaded in its place. */
static uint64_t identity_of(const struct pc_code_range *code) {
    const struct pc_fingerprint *fingerprint = &code->image->fingerprint;
    uint64_t identity = code->bias, word;
    for (size_t at = 0; at + sizeof word <= fingerprint->size; at += sizeof word) {
        memcpy(&word, fingerprint->bytes + at, sizeof word);
        identity = (identity ^ word) * PC_HASH_FACTOR;
    }
    return identity;
}

/* The leaf's caller, were `word` its return address. A thread waits in few places, and this reads
 * whole functions, so the answers are kept. */
static struct caller caller_returning_to(const struct search *search, uint64_t word) {
    static struct {
        struct key {
            uint64_t word, library, leaf, offset;
        } key;
        struct caller caller;
    } cache[CACHE_SIZE];
    const struct pc_code_range *code = search->input->find_code(search->input->modules, word - 4);
    if (!code || !code->image)
        return (struct caller){0};
    struct key key = {word, identity_of(code), search->leaf, search->offset};
    __typeof__(&*cache) entry = &cache[pc_hash_address(word ^ key.leaf ^ key.offset) % CACHE_SIZE];
    if (memcmp(&entry->key, &key, sizeof key) == 0)
        return entry->caller;
    uint8_t bytes[4];
    struct function call = {code, {word - 4, sizeof bytes, bytes}};
    struct caller found = {0};
    if (search->read(word - 4, bytes, sizeof bytes)) {
        struct pc_instruction instruction = decode(&call, word - 4);
        if (instruction.flow == PC_FLOW_CALL && instruction.target)
            find_calls(search, instruction.target, TAIL_CALLS_MAX, &found);
    }
    entry->key = key;
    return entry->caller = found;
}

/* 0 unless the registers lead as far as the copy goes. */
static size_t unwind_with(const struct pc_unwind_input *input, const struct pc_registers *registers,
                          struct pc_native_frame *frames, size_t capacity,
                          enum pc_unwind_end *end) {
    struct pc_unwind_input completed = *input;
    completed.registers = registers;
    size_t count = pc_unwind(&completed, frames, capacity, end);
    return *end == PC_UNWIND_ROOT || *end == PC_UNWIND_TRUNCATED ? count : 0;
}

static void set_register(struct pc_registers *registers, unsigned column, uint64_t value) {
    registers->value[column] = value;
    registers->known |= PC_BIT(column);
}

static size_t unwind_without_link(struct search *search, uint64_t sp,
                                  struct pc_native_frame *frames, size_t capacity,
                                  enum pc_unwind_end *end) {
    const struct pc_unwind_input *input = search->input;
    struct pc_registers proven;
    struct caller only = {0};
    size_t count = 0;
    uint64_t word;
    for (search->offset = 0;
         search->offset < SEARCH_BYTES && pc_stack_word(&input->stack, sp + search->offset, &word);
         search->offset += 8) {
        struct caller caller =
            caller_returning_to(search, word & pc_abi_of(PC_ARCH_AARCH64)->address_mask);
        if (!caller.count)
            continue;
        struct pc_registers registers = *input->registers;
        set_register(&registers, LR, caller.link);
        if (caller.fp_offset >= 0)
            set_register(&registers, FP, sp + (uint64_t)caller.fp_offset);
        if (!(count = unwind_with(input, &registers, frames, capacity, end)))
            continue;
        if (only.count || caller.count > 1)
            return 0;
        only = caller;
        proven = registers;
    }
    if (only.count && !count) /* A later word has overwritten the frames. */
        count = unwind_with(input, &proven, frames, capacity, end);
    /* Of several calls in one function, none may lend its line to the others. */
    if (count > 1 && only.is_one_of_many)
        frames[1].address = only.function;
    return count;
}

static size_t unwind_without_fp(const struct search *search, struct pc_native_frame stuck,
                                struct pc_native_frame *frames, size_t capacity,
                                enum pc_unwind_end *end) {
    struct function function;
    if (!load_function(search, stuck.address, &function))
        return 0;
    int32_t fp_offset = measure_frame(&function);
    free(function.span.bytes);
    struct pc_registers registers = *search->input->registers;
    set_register(&registers, FP, stuck.sp + (uint64_t)fp_offset);
    return fp_offset < 0 ? 0 : unwind_with(search->input, &registers, frames, capacity, end);
}

size_t pc_unwind_waiting_aarch64(const struct pc_unwind_input *input, pc_code_reader_fn read,
                                 struct pc_native_frame *frames, size_t capacity,
                                 enum pc_unwind_end *end) {
    size_t count = pc_unwind(input, frames, capacity, end);
    struct pc_native_frame stuck = frames[count - 1];
    struct search search = {.input = input, .read = read};
    struct function leaf;
    if (*end != PC_UNWIND_REGISTER || !(search.leaf = function_at(&search, stuck.address, &leaf)))
        return count;
    struct pc_rule rule = *pc_rule_at(leaf.code->image, stuck.address - leaf.code->bias, count > 1);
    if (rule.kind != PC_RULE_OFFSETS)
        return count;
    if (rule.cfa_register == FP)
        count = unwind_without_fp(&search, stuck, frames, capacity, end);
    else if (rule.cfa_register == SP && count == 1)
        count = unwind_without_link(&search, stuck.sp + (uint64_t)rule.cfa_offset, frames, capacity,
                                    end);
    return count ? count : pc_unwind(input, frames, capacity, end);
}
