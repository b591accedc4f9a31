/* The functions that Python calls with the GIL. cffi gives the GIL up around every call, which
 * would hand it to another thread, so these are built-in functions. Include Python.h first. */
#pragma once

#include "base/common.h"

/* cffi: begin */
/* Adds the functions of all of gil/ to the module object at `address`. Returns 0 or -1. */
int pc_add_gil_functions(uintptr_t address);
/* cffi: end */

/* For profcore/record/process.py, host/tasks.py and host/labels.py. */
extern PyMethodDef pc_fork_functions[], pc_task_functions[], pc_label_functions[];
