/* Which sources of signals are harmless here, and how fast they may be. Collector only. */
#pragma once

#include "capture/slots.h"
#include "spool/control.h"

struct pc_sources {
    int signal;          /* 0: none is sent */
    bool is_taken;       /* because the program has left us none */
    int refusal;         /* or because there are no events, and no timer is harmless */
    enum pc_ticks ticks; /* those that a timer may report */
    bool spares_events;  /* as the ticks are enough */
    int64_t period_ns, tick_ns, memory_interval;
    /* The kernel throttles an event that is faster, and its silence would pass for kernel time.
     * INT64_MAX when it throttles any. */
    int64_t shortest_event_ns;
};

/* Claims a signal if one is of use. `refusal` is why there are no events, or 0. */
struct pc_sources pc_sources_choose(struct pc_settings settings, int refusal);
/* Ask in every pass. The program may take or reset the signal at any time, and the kernel lowers
 * its limit on events by itself. */
bool pc_sources_are_outdated(const struct pc_sources *sources, int64_t now);
