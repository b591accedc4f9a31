/* Thins a source of signals that is faster than the rate, such as the kernel's tick.
 *
 * The thread's time is cut into periods, and each has one sample at a random place. So every moment
 * has the same chance from the very start, and no cycle of the program can fall in step with the
 * choice. */
#pragma once

#include "base/random.h"

struct pc_pace {
    int64_t place_ns; /* of the next sample in its period */
    int64_t ahead_ns; /* until then */
    int64_t owed_ns;  /* time that is due, and that no capture stands for yet */
};

static inline struct pc_pace pc_pace_start(uint64_t *random, int64_t period_ns) {
    int64_t place_ns = pc_random_below(random, period_ns);
    return (struct pc_pace){place_ns, place_ns, 0};
}

/* Signal-safe. Takes the time that one signal stands for, and returns whether a sample is due. */
static inline bool pc_pace_advance(struct pc_pace *pace, uint64_t *random, int64_t step_ns,
                                   int64_t period_ns) {
    if (4 * step_ns >= 3 * period_ns) {
        pace->owed_ns += step_ns;
        return true;
    }
    bool is_due = (pace->ahead_ns -= step_ns) < 0;
    while (pace->ahead_ns < 0) {
        int64_t place_ns = pc_random_below(random, period_ns);
        pace->ahead_ns += period_ns - pace->place_ns + place_ns;
        pace->place_ns = place_ns;
        pace->owed_ns += period_ns;
    }
    return is_due;
}
