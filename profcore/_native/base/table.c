#include "base/table.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_CAPACITY 256

static bool grow(struct pc_table *table) {
    struct pc_table larger = {.count = table->count};
    larger.capacity = table->capacity ? 2 * table->capacity : FIRST_CAPACITY;
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < table->capacity; i++) {
        const struct pc_table_entry *entry = &table->entries[i];
        if (entry->value)
            *pc_table_probe(&larger, entry->key, entry->subkey) = *entry;
    }
    free(table->entries);
    *table = larger;
    return true;
}

bool pc_table_put(struct pc_table *table, uint64_t key, uint32_t subkey, uint32_t value) {
    if (!pc_table_get(table, key, subkey)) {
        if (2 * table->count >= table->capacity && !grow(table))
            return false;
        table->count++;
    }
    *pc_table_probe(table, key, subkey) = (struct pc_table_entry){key, subkey, value};
    return true;
}

void pc_table_clear(struct pc_table *table) {
    free(table->entries);
    *table = (struct pc_table){0};
}

bool pc_buffer_reserve(struct pc_buffer *buffer, size_t size) {
    if (size <= buffer->capacity - buffer->size)
        return true;
    size_t capacity = 2 * (buffer->size + size);
    uint8_t *bytes = realloc(buffer->bytes, capacity);
    if (!bytes)
        return false;
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return true;
}

bool pc_buffer_add(struct pc_buffer *buffer, const void *bytes, size_t size) {
    if (!pc_buffer_reserve(buffer, size))
        return false;
    if (size)
        memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    return true;
}

void pc_buffer_clear(struct pc_buffer *buffer) {
    free(buffer->bytes);
    *buffer = (struct pc_buffer){0};
}
