#include "unwind/offline.h"

#include <stdlib.h>
#include <unistd.h>

#include "unwind/walk.h"

#define MAX_DEPTH (sizeof((struct pc_offline_stack *)0)->addresses / sizeof(uint64_t))

struct source {
    int fd;
    const char *bytes;
    size_t size;
};

static bool read_source(void *opaque, uint64_t position, void *out, size_t size) {
    const struct source *source = opaque;
    if (!source->bytes)
        return pread(source->fd, out, size, (off_t)position) == (ssize_t)size;
    if (size > source->size || position > source->size - size)
        return false;
    memcpy(out, source->bytes + position, size);
    return true;
}

struct pc_image *pc_offline_load(int fd, const char *bytes, size_t size) {
    return pc_image_load(read_source, &(struct source){fd, bytes, size}, PC_LAYOUT_FILE);
}

static struct pc_code_range range_of(const struct pc_offline_code *code) {
    struct pc_code_range range = {code->start, code->end, code->image, 0};
    if (range.image &&
        !pc_image_bias(range.image, code->start, code->end, code->offset, &range.bias))
        range.image = NULL;
    return range;
}

struct search {
    struct pc_offline_stack *stack;
    struct pc_native_frame frames[MAX_DEPTH];
    struct pc_code_range ranges[]; /* one for each mapping */
};

static const struct pc_code_range *find_code(void *opaque, uint64_t address) {
    struct search *search = opaque;
    for (size_t i = 0; i < search->stack->code_count; i++) {
        struct pc_offline_code *code = &search->stack->code[i];
        if (address < code->start || address >= code->end)
            continue;
        if (!code->loaded) {
            search->stack->wanted = code;
            return NULL;
        }
        search->ranges[i] = range_of(code);
        return &search->ranges[i];
    }
    return NULL;
}

void pc_offline_unwind(struct pc_offline_stack *stack) {
    stack->wanted = NULL;
    stack->addresses[0] = stack->pc;
    stack->depth = 1;
    stack->reached_root = stack->truncated = false;
    struct search *search = malloc(sizeof *search + stack->code_count * sizeof *search->ranges);
    if (!search)
        return;
    search->stack = stack;
    struct pc_registers registers = {.pc = stack->pc, .known = stack->known};
    memcpy(registers.value, stack->registers, sizeof registers.value);
    struct pc_unwind_input input = {
        .arch = stack->aarch64 ? PC_ARCH_AARCH64 : PC_ARCH_X86_64,
        .registers = &registers,
        .stack = {.address = stack->address, .size = stack->size, .bytes = stack->bytes},
        .find_code = find_code,
        .modules = search,
    };
    enum pc_unwind_end end;
    stack->depth = pc_unwind(&input, search->frames, MAX_DEPTH, &end);
    if (end != PC_UNWIND_ROOT && !stack->wanted) {
        /* perf does not say whether its copy holds the whole stack. Only reaching the root does. */
        input.stack.truncated = true;
        stack->depth = pc_unwind(&input, search->frames, MAX_DEPTH, &end);
    }
    for (size_t i = 0; i < stack->depth; i++)
        stack->addresses[i] = search->frames[i].address;
    stack->reached_root = end == PC_UNWIND_ROOT;
    stack->truncated = end == PC_UNWIND_TRUNCATED;
    free(search);
}

enum pc_frame_pointer pc_offline_frame_pointer(const struct pc_offline_code *code, uint64_t address,
                                               bool after_call) {
    struct pc_code_range range = range_of(code);
    if (!range.image)
        return PC_FRAME_POINTER_UNKNOWN;
    const struct pc_abi *abi = pc_abi_of(range.image->arch);
    const struct pc_rule *rule = pc_rule_at(range.image, address - range.bias, after_call);
    if (rule->kind == PC_RULE_ROOT)
        return PC_FRAME_POINTER_ROOT;
    if (rule->kind == PC_RULE_GENERAL) {
        const struct pc_cfi_row *row = pc_row_at(range.image, address - range.bias);
        return row && pc_row_is_frame_record(row, abi) ? PC_FRAME_POINTER_OWN
                                                       : PC_FRAME_POINTER_OTHER;
    }
    if (rule->kind == PC_RULE_DAMAGED)
        return PC_FRAME_POINTER_OTHER;
    if (rule->kind == PC_RULE_NONE || rule->kind == PC_RULE_LIKELY)
        return PC_FRAME_POINTER_UNKNOWN;
    int64_t fp_offset, return_offset;
    if (!pc_rule_offset(rule, abi->fp, &fp_offset))
        return rule->lost & PC_BIT(abi->fp) ? PC_FRAME_POINTER_OTHER : PC_FRAME_POINTER_CALLERS;
    if (!pc_rule_offset(rule, abi->return_column, &return_offset) || return_offset != fp_offset + 8)
        return PC_FRAME_POINTER_OTHER;
    /* GCC's aarch64 tables go by SP even in code that sets the frame pointer. */
    return rule->cfa_register == abi->fp || range.image->arch == PC_ARCH_AARCH64
               ? PC_FRAME_POINTER_OWN
               : PC_FRAME_POINTER_OTHER;
}

uint64_t pc_offline_without_signature(uint64_t link) {
    return link & pc_abi_of(PC_ARCH_AARCH64)->address_mask;
}

enum pc_link pc_offline_link(const struct pc_offline_code *code, uint64_t pc, uint64_t link) {
    struct pc_code_range range = range_of(code);
    if (!range.image || range.image->arch != PC_ARCH_AARCH64)
        return PC_LINK_OTHER;
    uint32_t column = PC_BIT(pc_abi_of(PC_ARCH_AARCH64)->return_column);
    const struct pc_rule *rule = pc_rule_at(range.image, pc - range.bias, false);
    if (rule->kind != PC_RULE_OFFSETS && rule->kind != PC_RULE_PROVEN)
        return PC_LINK_OTHER;
    if (!((rule->saved | rule->lost) & column))
        return PC_LINK_RETURNS;
    struct pc_fde fde = {0};
    return pc_eh_frame_find(&range.image->table, pc - range.bias, &fde) &&
                   link - 1 - range.bias - fde.start >= fde.size
               ? PC_LINK_MAY_RETURN
               : PC_LINK_OTHER;
}
