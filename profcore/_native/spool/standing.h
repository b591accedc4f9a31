/* Standing records tell of something that lasts, such as a thread or an open window. Each new
 * segment repeats them, until they are retired. Any thread, but not in a signal handler. */
#pragma once

#include "spool/records.h"

/* The C code's keys are of the space that their record's kind numbers; Python's are of this one. */
#define PC_PYTHON_KEYS 0

struct pc_standing_key {
    uint32_t space;
    uint64_t number;
};

/* Replaces what stood under the key. The next write takes it, if it still stands then, unless
 * `is_written` says that the caller has added it to the spool already. */
void pc_stand(struct pc_standing_key key, bool is_written, uint32_t kind, const void *head,
              size_t head_size, const void *tail, size_t tail_size);
bool pc_is_standing(struct pc_standing_key key);
/* The key may be unknown. Returns whether the collector has taken its record for the spool. */
bool pc_retire(struct pc_standing_key key);
/* For a new spool. */
void pc_retire_all(void);

/* Collector only. Appends, sealed, those that are not written yet or, with `all`, every one. */
void pc_standing_take(struct pc_buffer *records, bool all);
