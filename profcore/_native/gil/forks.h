/* Forks that run none of Python's hooks, as uWSGI makes its workers. The child drops its
 * parent's state at once, and tells the Python side as soon as it runs Python code. A child that
 * only goes on to an exec never starts a thread or a spool. */
#pragma once

/* The built-in functions for profcore/record/process.py. They need the GIL. */
struct PyMethodDef *pc_fork_functions(void);
