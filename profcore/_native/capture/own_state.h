/* The calling thread's PyThreadState, for the signal handler. */
#pragma once

#include "base/common.h"

/* cffi: begin */
/* Call it first, from a Python thread that has released the GIL. False when there is no
 * signal-safe way to a thread's state. */
bool pc_own_state_locate(void);
/* cffi: end */

/* Signal-safe. NULL on a thread that has none. */
const void *pc_own_state(void);
