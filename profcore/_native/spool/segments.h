/* The files of this process's spool, and the room that they may take. Collector only.
 *
 * `NAME.spool` holds the control page, and the lock that tells that the collector lives. Records
 * go to `NAME.spool.1` and so on. The reader may delete any of those but the newest at any time.
 * All go through a descriptor of their directory, as a process that has changed its user or root
 * cannot use the path. */
#pragma once

#include "spool/records.h"

/* Also after a close. Sets `is_new` unless it goes on with the same spool. */
bool pc_segments_open(bool *is_new);
void pc_segments_close(void);
/* A descriptor of the spool's directory that the caller does not close, or -1. */
int pc_spool_directory(void);

/* How many bytes may be written now. As much stays free as this process's files take, and never
 * less than a megabyte. */
int64_t pc_disk_room(void);
/* Sets the size of the files that this process has made besides its segments. */
void pc_disk_count_others(int64_t size);
/* The size at which a segment should end, for a limit on all of them. */
int64_t pc_segment_size(int64_t limit);

/* Writes as many of the records as there is room for, and returns their size. If that is not all,
 * it sets errno, and the next call must begin with the rest. An opening record begins a new file,
 * or else, while the present one is under `limit`, goes on in that. */
size_t pc_segments_write(const uint8_t *records, size_t size, int64_t limit);

/* Chooses the oldest segments to go, so that the rest stay under `limit`, and counts their samples
 * in a standing record. False if none has to go. Once that record is written, evict them. */
bool pc_segments_choose_evicted(int64_t limit);
void pc_segments_evict(void);
/* Deletes all but the newest, as samples that nobody will ask for. */
void pc_segments_discard(void);
