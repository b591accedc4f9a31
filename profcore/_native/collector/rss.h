/* The size of the resident set over time, which every profile has. A reading is written when it
 * differs from the last one by about 1%. */
#pragma once

#include "base/common.h"

struct pc_rss {
    int64_t size;    /* 0 when /proc cannot be read */
    int64_t highest; /* that it has ever been, by the kernel's less exact count */
    int64_t faults;  /* of the calling thread */
};

/* Any thread. The second writes a reading, and a spike since the last that has set a new high. */
struct pc_rss pc_rss_read(void);
void pc_rss_note(void);

/* Collector only. The first writes a reading in any case, as recording or a segment begins. The
 * second seldom reads unless the program `has_run`. */
void pc_rss_restart(void);
void pc_rss_follow(int64_t now, bool has_run);
