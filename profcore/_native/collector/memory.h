/* Has the heap sampled for as long as a window or a visitor wants that. Collector only. */
#pragma once

#include "base/common.h"

/* In every round: installs, checks or, with 0, removes the hooks, and writes what they missed. */
void pc_memory_follow(int64_t interval);
