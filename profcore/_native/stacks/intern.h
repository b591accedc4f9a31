/* Frames and stacks get numbers, and are written to the spool at first sight.
 * Collector only. No number is used twice, so forgetting the tables loses nothing. */
#pragma once

#include "cpython/code_copy.h"
#include "spool/spool.h"

#define PC_FRAME_HIDDEN UINT32_MAX

uint32_t pc_native_frame(uint32_t module, uint64_t address);
uint32_t pc_note_frame(enum pc_note note, uint32_t module);
/* 0 when the instruction is not in this code. PC_FRAME_HIDDEN for a frame that has not started. */
uint32_t pc_python_frame(struct pc_code *code, uint64_t instruction, bool in_generator);

/* The node for `frame` under `parent`, which is 0 at the root. */
uint32_t pc_stack_node(uint32_t parent, uint32_t frame);
/* The leaf node of a whole stack, given leaf first. */
uint32_t pc_stack_of(const uint32_t *frames, size_t count);

/* Keeps the tables' memory bounded. Call it between samples. */
void pc_stacks_trim(void);
void pc_stacks_clear(void);
