/* Checksummed records, appended to this process's file after its control page.
 * Collector only, unless a function says otherwise. */
#pragma once

#include "spool/layout.h"

bool pc_spool_open(void);
void pc_spool_close(void);
/* After a close, without losing what waits to be written. */
bool pc_spool_reopen(void);

/* Any thread, but not in a signal handler. */
void pc_spool_add(uint32_t kind, const void *head, size_t head_size, const void *tail,
                  size_t tail_size);
void pc_spool_sample(const struct pc_spooled_sample *sample);
void pc_spool_node(const struct pc_spooled_node *node);
void pc_spool_frame(const struct pc_spooled_frame *frame);
void pc_spool_notice(enum pc_notice notice, int64_t since_ns, int64_t value);

/* Writes what was added. Once the file is past `limit` bytes, samples are only counted; a limit of
 * 0 leaves the last one in force. With `flush`, that count is written at once. */
void pc_spool_write(int64_t limit, bool flush);
/* False once samples are only counted. */
bool pc_spool_has_room(void);

/* cffi: begin */
/* Any thread. Copies the records that a full disk refused, and returns their size.
 * `position` gets the place in the file where they belong. */
size_t pc_spool_unwritten(char *out, size_t capacity, int64_t *position);
/* Any thread. A process that changes its user or root can no longer open its spool, which the
 * collector has open still. While a copy is wanted, each write brings one up to date. */
void pc_spool_want_copy(bool wanted);
size_t pc_spool_copy(char *out, size_t capacity);
/* cffi: end */
