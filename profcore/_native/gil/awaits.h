/* Reads an asyncio task, with the GIL. It runs none of the program's code, and keeps no
 * reference. A failure may leave an exception set. Include cpython/layout.h first. */
#pragma once

#include "asyncio/tasks.h"

/* `task_type` is _asyncio.Task. False when it lacks what is needed. */
bool pc_awaits_prepare(PyTypeObject *task_type);

bool pc_awaits_is_done(PyObject *task);
/* These two report to asyncio/tasks.h. The first leaves no exception set. */
void pc_awaits_report_name(PyObject *task);
void pc_awaits_report_suspension(PyObject *task, int tid);
