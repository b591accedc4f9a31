/* Generated code, for the unwinder. It has no file and may change at any time, so its instructions
 * are read from memory, and nothing about them outlasts a pass. Collector only. */
#pragma once

#include "unwind/rules.h"

/* The one image of all generated code that has no tables. NULL when memory is short. */
struct pc_image *pc_generated_image(void);
/* A pc_live_code_fn. */
struct pc_cursor pc_generated_code_at(uint64_t address);
void pc_generated_end_pass(void);
