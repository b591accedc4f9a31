/* Reads little-endian DWARF data that nobody vouches for. A read past the end gives 0 and sets
 * `failed` for good, so callers check once. Any context. */
#pragma once

#include <string.h>

#include "base/common.h"

struct pc_cursor {
    const uint8_t *at, *end;
    bool failed;
};

static inline size_t pc_cursor_left(const struct pc_cursor *cursor) {
    return (size_t)(cursor->end - cursor->at);
}

/* Moves past the next `size` bytes, and returns a cursor over them. */
static inline struct pc_cursor pc_take_block(struct pc_cursor *cursor, uint64_t size) {
    const uint8_t *start = cursor->at;
    if (size > pc_cursor_left(cursor)) {
        *cursor = (struct pc_cursor){cursor->end, cursor->end, true};
        return *cursor;
    }
    cursor->at += size;
    return (struct pc_cursor){start, cursor->at, cursor->failed};
}

/* `size` is from 1 to 8. */
static inline uint64_t pc_take_unsigned(struct pc_cursor *cursor, size_t size) {
    uint64_t value = 0;
    struct pc_cursor block = pc_take_block(cursor, size);
    if (!block.failed)
        memcpy(&value, block.at, size);
    return value;
}

/* Signed numbers travel as uint64_t, because only unsigned arithmetic may wrap. */
static inline uint64_t pc_extend_sign(uint64_t value, unsigned bits) {
    uint64_t sign = UINT64_C(1) << (bits - 1);
    return ((value & (sign | (sign - 1))) ^ sign) - sign;
}

static inline uint64_t pc_take_signed(struct pc_cursor *cursor, size_t size) {
    return pc_extend_sign(pc_take_unsigned(cursor, size), 8 * (unsigned)size);
}

static inline uint64_t pc_take_leb(struct pc_cursor *cursor, bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = pc_take_unsigned(cursor, 1);
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return is_signed && shift < 57 ? pc_extend_sign(value, shift + 7) : value;
    }
    cursor->failed = true;
    return 0;
}

static inline uint64_t pc_take_uleb(struct pc_cursor *cursor) {
    return pc_take_leb(cursor, false);
}

static inline uint64_t pc_take_sleb(struct pc_cursor *cursor) {
    return pc_take_leb(cursor, true);
}
