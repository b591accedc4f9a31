/* Records in a buffer, as they will stand in a segment. One thread at a time for each buffer. */
#pragma once

#include "base/table.h"
#include "spool/layout.h"

/* Appends a whole record, with no checksum yet, or nothing when memory is short. */
bool pc_record_append(struct pc_buffer *records, uint32_t kind, const void *head, size_t head_size,
                      const void *tail, size_t tail_size);
/* Records are not aligned. */
struct pc_record_header pc_record_at(const uint8_t *record);
/* With its header. */
size_t pc_record_size(const uint8_t *record);
/* Gives the records from `offset` on their checksums. */
void pc_records_seal(struct pc_buffer *records, size_t offset);
