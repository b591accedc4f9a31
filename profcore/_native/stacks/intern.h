/* Gives each frame, and each node of the call tree, an id, and writes it to the spool when it is
 * first seen. No id is used twice, so a table can be cleared at any time: its entries are then
 * merely written again. Collector only. */
#pragma once

#include "cpython/code_copy.h"
#include "spool/spool.h"

#define PC_FRAME_HIDDEN UINT32_MAX

uint32_t pc_native_frame(uint32_t module, uint64_t address);
uint32_t pc_note_frame(enum pc_note note, uint32_t module);
/* `labels` is a copy that capture/labels.h has made. */
uint32_t pc_labels_frame(const uint8_t *labels, uint32_t size);
/* 0 when the instruction is not in this code. PC_FRAME_HIDDEN for a frame that has not started. */
uint32_t pc_python_frame(struct pc_code *code, uint64_t instruction, bool in_generator);
/* For a line that the frame's instruction does not tell; 0 is none. */
uint32_t pc_python_frame_at_line(struct pc_code *code, uint32_t line);

/* The node for `frame` under `parent`, which is 0 at the root. */
uint32_t pc_stack_node(uint32_t parent, uint32_t frame);
/* The leaf node of a whole stack, given leaf first. */
uint32_t pc_stack_of(const uint32_t *frames, size_t count);

/* Keeps the tables' memory bounded. Call it between samples. */
void pc_stacks_trim(void);
/* Forgets all ids, those of code objects too. */
void pc_stacks_clear(void);
