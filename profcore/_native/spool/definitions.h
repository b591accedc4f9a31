/* What the ids in samples mean: nodes, frames, and what frames refer to. Collector only.
 *
 * Those of the present segment are kept in memory. The next one repeats just those that someone
 * holds, with all that they refer to; other ids must not be used again. Ids rise, so a node always
 * follows its parent. */
#pragma once

#include "spool/records.h"

void pc_define_node(const struct pc_spooled_node *node);
void pc_define_frame(const struct pc_spooled_frame *frame);
/* A code object, its bytecode, a module, or labels. */
void pc_define(enum pc_record_kind kind, const void *head, size_t head_size, const void *tail,
               size_t tail_size);

/* Keeps a node or a module valid in the next segment. `kind` is that of its record. */
void pc_definition_hold(enum pc_record_kind kind, uint32_t id);
/* Forgets what is not held. The rest counts as unwritten again. */
void pc_definitions_sweep(void);
/* Appends those that are not written yet. */
void pc_definitions_take(struct pc_buffer *records);
