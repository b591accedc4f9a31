/* Writes where each thread and task is now, for `profcore dump`. It stops no thread: one that waits
 * is read from outside, and one that runs gives its next sample. Collector only. */
#pragma once

#include "spool/control.h"

/* Call it after each drain, until it returns true. `asked_ns` tells one request from the next. */
bool pc_dump(int64_t asked_ns, struct pc_settings settings);
