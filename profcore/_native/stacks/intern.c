#include "stacks/intern.h"

#include <string.h>

#include "base/fork_reset.h"
#include "base/table.h"
#include "cpython/line_table.h"
#include "os/safe_read.h"

#define ENTRIES_MAX 120000 /* for each table: 4 MiB */

/* The first tables are for frames, one for each pc_frame_kind. */
enum { INSTRUCTIONS = PC_FRAME_LABELS + 1, NODES, LABELS, TABLE_COUNT };

struct step {
    uint32_t frame, node;
};

static struct stacks {
    struct pc_table tables[TABLE_COUNT];
    uint32_t last_code, last_frame, last_node, last_labels;
    uint32_t last_forgotten_code;
    struct pc_buffer previous; /* the last stack's steps, root first: the next shares most */
} stacks;

static uint32_t intern_frame(enum pc_frame_kind kind, uint32_t owner, uint64_t value) {
    uint32_t id = pc_table_get(&stacks.tables[kind], value, owner);
    if (!id) {
        id = ++stacks.last_frame;
        pc_table_put(&stacks.tables[kind], value, owner, id);
        pc_define_frame(&(struct pc_spooled_frame){id, kind, owner, value});
    }
    return id;
}

uint32_t pc_native_frame(uint32_t module, uint64_t address) {
    return intern_frame(PC_FRAME_NATIVE, module, address);
}

uint32_t pc_note_frame(enum pc_note note, uint32_t module) {
    return intern_frame(PC_FRAME_NOTE, module, note);
}

/* A hash of 64 bits and the size stand for the text. */
uint32_t pc_labels_frame(const uint8_t *labels, uint32_t size) {
    uint64_t hash = 0;
    for (uint32_t i = 0; i < size; i++) {
        hash = (hash + labels[i] + 1) * PC_HASH_FACTOR;
        hash ^= hash >> 29;
    }
    struct pc_spooled_labels head;
    memcpy(&head, labels, sizeof head);
    if (!(head.id = pc_table_get(&stacks.tables[LABELS], hash, size))) {
        pc_table_put(&stacks.tables[LABELS], hash, size, head.id = ++stacks.last_labels);
        pc_define(PC_RECORD_LABELS, &head, sizeof head, labels + sizeof head, size - sizeof head);
    }
    return intern_frame(PC_FRAME_LABELS, head.id, 0);
}

static void write_code(struct pc_code *code) {
    code->id = ++stacks.last_code;
    struct pc_spooled_code head = {code->id, (uint32_t)code->first_line, (uint32_t)code->name_size,
                                   code->is_coroutine};
    pc_define(PC_RECORD_CODE, &head, sizeof head, code->bytes, code->text_size);
    struct pc_spooled_bytecode compiled = {code->digest.hash, code->id, code->digest.is_rewritten};
    pc_define(PC_RECORD_BYTECODE, &compiled, sizeof compiled,
              code->bytes + code->text_size + code->table_size, code->bytecode_size);
}

uint32_t pc_python_frame(struct pc_code *code, uint64_t instruction, bool in_generator) {
    if (code->id <= stacks.last_forgotten_code)
        write_code(code);
    uint64_t key = instruction << 1 | in_generator;
    uint32_t id = pc_table_get(&stacks.tables[INSTRUCTIONS], key, code->id);
    int64_t index;
    if (id || !pc_code_index(code, instruction, pc_safe_read, &index))
        return id;
    if (!in_generator && index < code->first_traceable)
        id = PC_FRAME_HIDDEN;
    else
        id = intern_frame(
            PC_FRAME_PYTHON, code->id,
            pc_line_at(code->bytes + code->text_size, code->table_size, code->first_line, index));
    pc_table_put(&stacks.tables[INSTRUCTIONS], key, code->id, id);
    return id;
}

uint32_t pc_python_frame_at_line(struct pc_code *code, uint32_t line) {
    if (code->id <= stacks.last_forgotten_code)
        write_code(code);
    return intern_frame(PC_FRAME_PYTHON, code->id, line);
}

uint32_t pc_stack_node(uint32_t parent, uint32_t frame) {
    uint32_t id = pc_table_get(&stacks.tables[NODES], parent, frame);
    if (!id) {
        id = ++stacks.last_node;
        pc_table_put(&stacks.tables[NODES], parent, frame, id);
        pc_define_node(&(struct pc_spooled_node){id, parent, frame});
    }
    return id;
}

uint32_t pc_stack_of(const uint32_t *frames, size_t count) {
    const struct step *previous = (const struct step *)stacks.previous.bytes;
    size_t known = stacks.previous.size / sizeof *previous, depth = 0;
    while (depth < known && depth < count && previous[depth].frame == frames[count - 1 - depth])
        depth++;
    uint32_t node = depth ? previous[depth - 1].node : 0;
    stacks.previous.size = depth * sizeof *previous;
    bool remember = pc_buffer_reserve(&stacks.previous, (count - depth) * sizeof *previous);
    for (; depth < count; depth++) {
        struct step step = {.frame = frames[count - 1 - depth]};
        step.node = node = pc_stack_node(node, step.frame);
        if (remember)
            pc_buffer_add(&stacks.previous, &step, sizeof step);
    }
    return node;
}

static void clear_tables_above(size_t entries) {
    for (size_t i = 0; i < TABLE_COUNT; i++)
        if (stacks.tables[i].count > entries)
            pc_table_clear(&stacks.tables[i]);
}

void pc_stacks_trim(void) {
    clear_tables_above(ENTRIES_MAX);
}

void pc_stacks_clear(void) {
    clear_tables_above(0);
    pc_buffer_clear(&stacks.previous);
    stacks.last_forgotten_code = stacks.last_code;
}

PC_RESET_AFTER_FORK(stacks) {
    stacks = (struct stacks){0};
}
