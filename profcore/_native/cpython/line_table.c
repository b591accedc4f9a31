#include "cpython/line_table.h"

#define ENTRY_START 0x80
#define VARINT_GOES_ON 0x40
#define VARINT_BITS 6

enum entry_kind { ONE_LINE_0 = 10, ONE_LINE_2 = 12, NO_COLUMNS = 13, LONG_FORM = 14, NO_LINE = 15 };

static int64_t signed_varint(const uint8_t *at, const uint8_t *end) {
    uint64_t value = 0;
    for (int shift = 0; at < end && shift < 32; at++, shift += VARINT_BITS) {
        value |= (uint64_t)(*at & (VARINT_GOES_ON - 1)) << shift;
        if (!(*at & VARINT_GOES_ON))
            break;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

uint32_t pc_line_at(const uint8_t *table, size_t size, int32_t first_line, int64_t index) {
    int64_t line = first_line, units = 0;
    for (size_t i = 0; i < size; i++) {
        if (!(table[i] & ENTRY_START))
            continue;
        int kind = table[i] >> 3 & 15;
        if (kind >= ONE_LINE_0 && kind <= ONE_LINE_2)
            line += kind - ONE_LINE_0;
        else if (kind == NO_COLUMNS || kind == LONG_FORM)
            line += signed_varint(table + i + 1, table + size);
        units += (table[i] & 7) + 1;
        if (index < units)
            return kind == NO_LINE || line < 0 || line > INT32_MAX ? 0 : (uint32_t)line;
    }
    return 0;
}
