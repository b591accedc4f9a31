/* One pass from the ring's captures to the spool's samples. Collector only. */
#ifndef PC_DRAIN_H
#define PC_DRAIN_H

#include <stddef.h>

#include "spool/control.h"

/* Returns the number of captures. */
size_t pc_drain(struct pc_settings settings);

#endif
