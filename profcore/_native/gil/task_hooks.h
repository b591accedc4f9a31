/* Wraps the C functions through which every step of an asyncio task passes, on any
 * event loop. Once wrapped they stay so, and only pass calls on while no recorder runs. */
#pragma once

#include "base/common.h"

/* The built-in functions for profcore/record/host/tasks.py. They and the hooks need the GIL. */
struct PyMethodDef *pc_task_functions(void);
