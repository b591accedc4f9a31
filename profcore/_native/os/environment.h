/* Changes a variable without setenv, which may free the array that another thread's
 * getenv is reading. */
#ifndef PC_ENVIRONMENT_H
#define PC_ENVIRONMENT_H

#include <stdbool.h>

/* With the GIL, which orders it with Python's own changes. A NULL `value` removes the variable.
 * False when memory is short. */
bool pc_environment_set(const char *name, const char *value);

#endif
