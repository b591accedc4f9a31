/* The way of this process's records to its segments (spool/segments.h). Each segment stands alone:
 * it repeats the standing records (spool/standing.h) and the definitions (spool/definitions.h)
 * that its samples need. Collector only, unless a function says otherwise. */
#pragma once

#include "spool/definitions.h"
#include "spool/segments.h"
#include "spool/standing.h"

/* As a collector starts. It begins a segment, in which no earlier id is valid. */
bool pc_spool_open(void);
void pc_spool_close(void);
/* After a close, without losing what waits to be written. */
bool pc_spool_reopen(void);

/* Any thread, but not in a signal handler. */
void pc_spool_add(uint32_t kind, const void *head, size_t head_size, const void *tail,
                  size_t tail_size);
/* The same, and the record stands from then on, under `key` in the space of its kind. */
void pc_spool_add_standing(uint64_t key, uint32_t kind, const void *head, size_t head_size,
                           const void *tail, size_t tail_size);
void pc_spool_sample(const struct pc_spooled_sample *sample);
void pc_spool_block(const struct pc_spooled_block *block);
/* It is kept also without room, as a lost one would be a leak. False when memory is short. */
bool pc_spool_free(const struct pc_spooled_free *free);
void pc_spool_notice(enum pc_notice notice, int64_t since_ns, int64_t value);

/* Writes what was added, or keeps it until there is room. Past `limit` bytes the oldest segments
 * go; a limit of 0 leaves the last one in force. */
void pc_spool_write(int64_t limit);
/* Any context. False while so much waits that samples are only counted. */
bool pc_spool_has_room(void);
/* How long an idle collector may sleep before the spool needs it. */
int64_t pc_spool_patience_ns(void);

/* Whether the segment has grown large, or old. */
bool pc_spool_is_due(void);
/* Ends the segment and begins the next; see collector/rotation.h. What was added since the last
 * write goes into both, as the samples that need it may be in either. */
void pc_spool_rotate(void);

PC_SIGNAL_SAFE static inline bool pc_is_kernel_tick(enum pc_sample_kind kind) {
    return kind == PC_SAMPLE_KERNEL || kind == PC_SAMPLE_TIMER_KERNEL;
}
