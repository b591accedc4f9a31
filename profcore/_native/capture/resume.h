/* Keeps a system call from failing with EINTR only because our handler has run.
 *
 * Our signal never wakes a thread. But much else does that has no handler: a stop, a debugger, an
 * ignored signal that some thread blocks. The kernel then restarts the call, unless a handler runs
 * on the way, and ours may. So the handler goes on with the call, as the kernel would have. */
#pragma once

#include <ucontext.h>

#include "capture/slots.h"

/* Signal-safe, and first in the handler. It may sleep for as long as the call does. `is_shared`:
 * the program has a handler for this signal too. */
void pc_resume(ucontext_t *context, int signal, enum pc_signal_source source, bool is_shared);

/* Collector only. Whether a thread may be blocking the signal only for such a sleep. */
bool pc_is_resuming(int tid);

/* cffi: begin */
/* Any thread. The handler that this signal has now is CPython's, which leaves a trace. */
void pc_resume_note_python_handler(int signal);
/* cffi: end */
