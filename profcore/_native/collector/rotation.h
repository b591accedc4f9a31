/* Going on in a new segment, which must stand alone. Collector only. */
#pragma once

#include "spool/control.h"

/* Call it right after a write, between two drains. It writes again. */
void pc_rotate(struct pc_settings settings);
