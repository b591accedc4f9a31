/* Changes a variable without setenv, which may free the array that another thread's getenv is
 * reading. With the GIL. */
#pragma once

#include "base/common.h"

/* A NULL `value` removes the variable. False when memory is short. */
bool pc_environment_set(const char *name, const char *value);
