/* A rule for code without CFI. It follows the instructions from an address to a return, tracking
 * each register in terms of the registers at the start. Any one path will do, as a function
 * restores the same state on all of them. For the unwinder. */
#pragma once

#include "unwind/rules.h"

/* Completes `rule`, whose key is set. Returns PC_RULE_NONE, PC_RULE_PROVEN or PC_RULE_LIKELY. */
enum pc_rule_kind pc_look_ahead(const struct pc_image *image, struct pc_rule *rule);
