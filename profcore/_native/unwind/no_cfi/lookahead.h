/* A rule for code without tables, read off the instructions up to its return.
 * Compilers and hand-written assembly leave a function the same way on every path. */
#pragma once

#include "unwind/rules.h"

/* Completes `rule`, whose key is set. Returns PC_RULE_NONE, PC_RULE_PROVEN or PC_RULE_LIKELY. */
enum pc_rule_kind pc_look_ahead(const struct pc_image *image, struct pc_rule *rule);
