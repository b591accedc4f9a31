/* The C that runs under the GIL. cffi gives the GIL up around every call, which would
 * hand it to another thread, so these reach Python as built-in functions. */
#pragma once

#include "base/common.h"

/* cffi: begin */
/* Adds the functions that gil/module.c lists to the module object at `address`. Returns 0 or -1. */
int pc_hooks_install(uintptr_t address);
/* cffi: end */
