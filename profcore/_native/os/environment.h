/* Changes a variable without setenv, which may free the array that another thread's
 * getenv is reading. */
#pragma once

#include "base/common.h"

/* With the GIL, which orders it with Python's own changes. A NULL `value` removes the variable.
 * False when memory is short. */
bool pc_environment_set(const char *name, const char *value);
