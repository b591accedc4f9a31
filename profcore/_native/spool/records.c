#include "spool/records.h"

#include <string.h>

/* Row n is for a byte that n more follow, so that eight bytes take one step. */
static uint32_t crc_table[8][256];

__attribute__((constructor)) static void fill_crc_table(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 64; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? UINT32_C(0xedb88320) : 0);
            crc_table[bit / 8][byte] = crc;
        }
    }
}

static uint32_t crc32(uint32_t crc, const uint8_t *bytes, size_t size) {
    crc = ~crc;
    for (uint64_t word; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++)
            crc ^= crc_table[7 - i][word >> 8 * i & 0xff];
    }
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ crc_table[0][(crc ^ bytes[i]) & 0xff];
    return ~crc;
}

bool pc_record_append(struct pc_buffer *records, uint32_t kind, const void *head, size_t head_size,
                      const void *tail, size_t tail_size) {
    struct pc_record_header header = {PC_RECORD_MAGIC, kind, (uint32_t)(head_size + tail_size), 0};
    if (!pc_buffer_reserve(records, sizeof header + header.size))
        return false;
    pc_buffer_add(records, &header, sizeof header);
    pc_buffer_add(records, head, head_size);
    return pc_buffer_add(records, tail, tail_size);
}

struct pc_record_header pc_record_at(const uint8_t *record) {
    struct pc_record_header header;
    memcpy(&header, record, sizeof header);
    return header;
}

size_t pc_record_size(const uint8_t *record) {
    return sizeof(struct pc_record_header) + pc_record_at(record).size;
}

void pc_records_seal(struct pc_buffer *records, size_t offset) {
    for (; offset < records->size; offset += pc_record_size(records->bytes + offset)) {
        uint8_t *record = records->bytes + offset;
        struct pc_record_header header = pc_record_at(record);
        header.checksum = crc32(header.kind, record + sizeof header, header.size);
        memcpy(record, &header, sizeof header);
    }
}
