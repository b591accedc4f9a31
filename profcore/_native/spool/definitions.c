#include "spool/definitions.h"

#include <string.h>

#include "base/fork_reset.h"

struct store {
    struct pc_buffer items;
    size_t written; /* of their bytes */
};

static struct definitions {
    struct store nodes, frames, owners; /* the last holds whole records */
    struct pc_table held;               /* by id and kind */
} definitions;

void pc_define_node(const struct pc_spooled_node *node) {
    pc_buffer_add(&definitions.nodes.items, node, sizeof *node);
}

void pc_define_frame(const struct pc_spooled_frame *frame) {
    pc_buffer_add(&definitions.frames.items, frame, sizeof *frame);
}

void pc_define(enum pc_record_kind kind, const void *head, size_t head_size, const void *tail,
               size_t tail_size) {
    pc_record_append(&definitions.owners.items, kind, head, head_size, tail, tail_size);
}

void pc_definition_hold(enum pc_record_kind kind, uint32_t id) {
    pc_table_put(&definitions.held, id, kind, 1);
}

static bool is_held(enum pc_record_kind kind, uint32_t id) {
    return pc_table_get(&definitions.held, id, kind);
}

static void hold_what_is_referred_to(void) {
    const enum pc_record_kind owners[] = {[PC_FRAME_PYTHON] = PC_RECORD_CODE,
                                          [PC_FRAME_NATIVE] = PC_RECORD_MODULE,
                                          [PC_FRAME_NOTE] = PC_RECORD_MODULE,
                                          [PC_FRAME_LABELS] = PC_RECORD_LABELS};
    const struct pc_spooled_node *nodes = (void *)definitions.nodes.items.bytes;
    for (size_t i = definitions.nodes.items.size / sizeof *nodes; i--;)
        if (is_held(PC_RECORD_NODES, nodes[i].id)) {
            pc_definition_hold(PC_RECORD_NODES, nodes[i].parent);
            pc_definition_hold(PC_RECORD_FRAMES, nodes[i].frame);
        }
    const struct pc_spooled_frame *frames = (void *)definitions.frames.items.bytes;
    for (size_t i = definitions.frames.items.size / sizeof *frames; i--;)
        if (is_held(PC_RECORD_FRAMES, frames[i].id))
            pc_definition_hold(owners[frames[i].kind], (uint32_t)frames[i].owner);
}

static uint32_t id_at(const uint8_t *bytes) {
    uint32_t id;
    memcpy(&id, bytes, sizeof id);
    return id;
}

static void replace(struct store *store, struct pc_buffer kept) {
    pc_buffer_clear(&store->items);
    *store = (struct store){.items = kept};
}

static void sweep_rows(struct store *store, enum pc_record_kind kind, size_t row_size) {
    struct pc_buffer kept = {0};
    for (size_t offset = 0; offset < store->items.size; offset += row_size)
        if (is_held(kind, id_at(store->items.bytes + offset)))
            pc_buffer_add(&kept, store->items.bytes + offset, row_size);
    replace(store, kept);
}

static bool is_owner_held(const uint8_t *record) {
    const uint8_t *payload = record + sizeof(struct pc_record_header);
    uint32_t kind = pc_record_at(record).kind;
    return kind == PC_RECORD_BYTECODE
               ? is_held(PC_RECORD_CODE,
                         id_at(payload + offsetof(struct pc_spooled_bytecode, code)))
               : is_held(kind, id_at(payload));
}

static void sweep_owners(struct store *store) {
    struct pc_buffer kept = {0};
    for (size_t offset = 0, size; offset < store->items.size; offset += size) {
        const uint8_t *record = store->items.bytes + offset;
        size = pc_record_size(record);
        if (is_owner_held(record))
            pc_buffer_add(&kept, record, size);
    }
    replace(store, kept);
}

void pc_definitions_sweep(void) {
    hold_what_is_referred_to();
    sweep_rows(&definitions.nodes, PC_RECORD_NODES, sizeof(struct pc_spooled_node));
    sweep_rows(&definitions.frames, PC_RECORD_FRAMES, sizeof(struct pc_spooled_frame));
    sweep_owners(&definitions.owners);
    pc_table_clear(&definitions.held);
}

/* Without a `kind`, the store holds whole records. */
static void take(struct store *store, uint32_t kind, struct pc_buffer *records) {
    size_t size = store->items.size - store->written;
    if (!size)
        return;
    const uint8_t *bytes = store->items.bytes + store->written;
    if (kind ? pc_record_append(records, kind, bytes, size, NULL, 0)
             : pc_buffer_add(records, bytes, size))
        store->written += size;
}

void pc_definitions_take(struct pc_buffer *records) {
    take(&definitions.owners, 0, records);
    take(&definitions.frames, PC_RECORD_FRAMES, records);
    take(&definitions.nodes, PC_RECORD_NODES, records);
}

PC_RESET_AFTER_FORK(definitions) {
    definitions = (struct definitions){0};
}
