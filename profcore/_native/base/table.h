/* A hash table from a pair of words to a number, and a growing byte buffer. A zeroed struct is an
 * empty one. Outside the handler, and one thread at a time for each. */
#pragma once

#include "base/common.h"

struct pc_table_entry {
    uint64_t key;
    uint32_t subkey;
    uint32_t value; /* 0 marks a free entry */
};

struct pc_table {
    struct pc_table_entry *entries;
    size_t capacity, count;
};

PC_SIGNAL_SAFE static inline uint64_t pc_hash(uint64_t key, uint32_t subkey) {
    return ((key ^ (uint64_t)subkey << 32 ^ subkey) * PC_HASH_FACTOR) >> 32;
}

static inline struct pc_table_entry *pc_table_probe(const struct pc_table *table, uint64_t key,
                                                    uint32_t subkey) {
    for (size_t i = pc_hash(key, subkey);; i++) {
        struct pc_table_entry *entry = &table->entries[i & (table->capacity - 1)];
        if (!entry->value || (entry->key == key && entry->subkey == subkey))
            return entry;
    }
}

/* 0 when the key is absent. */
static inline uint32_t pc_table_get(const struct pc_table *table, uint64_t key, uint32_t subkey) {
    return table->count ? pc_table_probe(table, key, subkey)->value : 0;
}

/* `value` is not 0. False when memory is short; replacing a value never fails. */
bool pc_table_put(struct pc_table *table, uint64_t key, uint32_t subkey, uint32_t value);
void pc_table_clear(struct pc_table *table);

struct pc_buffer {
    uint8_t *bytes;
    size_t size, capacity;
};

/* Makes room for `size` more bytes. False when memory is short. */
bool pc_buffer_reserve(struct pc_buffer *buffer, size_t size);
bool pc_buffer_add(struct pc_buffer *buffer, const void *bytes, size_t size);
void pc_buffer_clear(struct pc_buffer *buffer);
