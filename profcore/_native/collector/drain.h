/* One pass from the ring's captures to the spool's samples. Collector only. */
#pragma once

#include "spool/control.h"

/* Returns the number of captures. */
size_t pc_drain(struct pc_settings settings);
