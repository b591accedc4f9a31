/* Lets Python look at the unwinder's parts through ctypes. */
#include <stdlib.h>

#include "elf/symbol_copy.h"
#include "unwind/expression.h"
#include "unwind/no_cfi/decode.h"
#include "unwind/rules.h"

struct buffer {
    const uint8_t *bytes;
    size_t size;
};

/* A row or a rule, in one shape. `kind` is 0 where there is none. */
struct flat_rule {
    int kind, cfa_register, cfa_offset;
    int kinds[PC_REGISTER_COUNT], operands[PC_REGISTER_COUNT];
};

static bool read_buffer(void *source, uint64_t position, void *out, size_t size) {
    const struct buffer *buffer = source;
    if (position > buffer->size || size > buffer->size - position)
        return false;
    memcpy(out, buffer->bytes + position, size);
    return true;
}

struct pc_image *probe_load(const uint8_t *bytes, size_t size) {
    return pc_image_load(read_buffer, &(struct buffer){bytes, size}, PC_LAYOUT_FILE);
}

bool probe_keep(const uint8_t *bytes, size_t size, bool loaded, int fd) {
    return pc_copy_symbols(read_buffer, &(struct buffer){bytes, size},
                           loaded ? PC_LAYOUT_LOADED : PC_LAYOUT_FILE, fd);
}

bool probe_has_build_id(const struct pc_image *image) {
    return image->fingerprint.is_build_id;
}

size_t probe_fingerprint(const struct pc_image *image, uint64_t *address, uint8_t *bytes) {
    const struct pc_fingerprint *fingerprint = &image->fingerprint;
    *address = fingerprint->address;
    memcpy(bytes, fingerprint->bytes, fingerprint->size);
    return fingerprint->size;
}

struct flat_rule probe_row(struct pc_image *image, uint64_t address) {
    const struct pc_cfi_row *row = pc_row_at(image, address);
    if (!row)
        return (struct flat_rule){0};
    struct flat_rule flat = {row->cfa.kind, row->cfa.operand, row->cfa_offset, {0}, {0}};
    for (size_t column = 0; column < PC_REGISTER_COUNT; column++) {
        flat.kinds[column] = row->registers[column].kind;
        flat.operands[column] = row->registers[column].operand;
    }
    return flat;
}

static struct flat_rule flatten(const struct pc_rule *rule) {
    struct flat_rule flat = {rule->kind, rule->cfa_register, rule->cfa_offset, {0}, {0}};
    for (size_t i = 0; i < rule->saved_count; i++) {
        flat.kinds[rule->columns[i]] = PC_CFI_OFFSET;
        flat.operands[rule->columns[i]] = rule->offsets[i];
    }
    return flat;
}

/* Through the cache. */
struct flat_rule probe_rule(struct pc_image *image, uint64_t address) {
    return flatten(pc_rule_at(image, address, false));
}

/* Turns all code of a file into code without tables. */
void probe_forget_tables(struct pc_image *image, const uint8_t *bytes, size_t size) {
    struct buffer buffer = {bytes, size};
    struct pc_elf elf;
    pc_elf_open(&elf, read_buffer, &buffer, PC_LAYOUT_FILE);
    pc_eh_frame_free(&image->table);
    pc_machine_code_free(&image->machine_code);
    pc_machine_code_load(&image->machine_code, &elf, &image->table);
}

/* The length of an x86_64 instruction, or 0 for one that is not followed. */
uint64_t probe_length(uint8_t *bytes, size_t size) {
    struct pc_machine_code code = {.spans = &(struct pc_code_span){0, size, bytes}, .count = 1};
    struct pc_instruction instruction = pc_decode_x86_64(&code, 0);
    return instruction.flow == PC_FLOW_UNKNOWN ? 0 : instruction.next;
}

/* Register 7 holds 0x1000, where the stack has the bytes 0 to 15. No other is known. */
bool probe_evaluate(const uint8_t *program, size_t size, uint64_t *result) {
    static const uint8_t bytes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    struct pc_registers registers = {.known = PC_BIT(7), .value[7] = 0x1000};
    struct pc_stack_copy stack = {0x1000, sizeof bytes, bytes, false, false};
    enum pc_unwind_end end;
    return pc_evaluate((struct pc_cursor){program, program + size, false}, &registers, &stack, NULL,
                       result, &end);
}
