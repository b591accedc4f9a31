#include "collector/sources.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "capture/call_number.h"
#include "capture/handler.h"
#include "collector/signals.h"
#include "os/descriptors.h"
#include "os/procfs.h"

#define LIMIT_INTERVAL PC_SECOND
#ifdef __x86_64__
#define FIRST_SAFE_MINOR 9
#else
#define FIRST_SAFE_MINOR 16
#endif

/* From this 5.x on, a CPU timer fires only on the way back to user code. Before, and under gVisor,
 * it fires inside calls, which then fail or come short. */
static bool timer_waits_for_user_code(void) {
    struct utsname system;
    int major = 0, minor = 0;
    return uname(&system) == 0 && sscanf(system.release, "%d.%d", &major, &minor) == 2 &&
           (major > 5 || (major == 5 && minor >= FIRST_SAFE_MINOR)) &&
           !strstr(system.release, "gvisor");
}

static enum pc_ticks harmless_ticks(struct pc_settings settings, int signal) {
    if (!signal || (settings.signals != PC_SIGNALS_ALL && !timer_waits_for_user_code()))
        return PC_NO_TICKS;
    bool is_shared = pc_is_function(&pc_previous_actions[pc_signal_index(signal)]);
    bool can_resume = !is_shared && !pc_is_under_valgrind() && pc_calls_learn(signal);
    return settings.signals == PC_SIGNALS_ALL || (can_resume && settings.signals != PC_SIGNALS_USER)
               ? PC_ALL_TICKS
               : PC_USER_TICKS;
}

/* The kernel divides its limit among the ticks, and throttles an event that reaches its share. */
static int64_t read_shortest_event(int64_t now, int64_t tick_ns) {
    static int64_t shortest_ns, due_ns;
    char text[32];
    if (now < due_ns)
        return shortest_ns;
    due_ns = now + LIMIT_INTERVAL;
    if (!pc_read_file("/proc/sys/kernel/perf_event_max_sample_rate", text, sizeof text))
        return shortest_ns;
    int64_t share = (atoll(text) * tick_ns + PC_SECOND - PC_MILLISECOND) / PC_SECOND;
    return shortest_ns = share > 1 ? tick_ns / (share - 1) + PC_MICROSECOND : INT64_MAX;
}

struct pc_sources pc_sources_choose(struct pc_settings settings, int refusal) {
    bool is_allowed = settings.signals != PC_SIGNALS_NONE;
    bool is_wanted = settings.signals == PC_SIGNALS_ALL ||
                     (is_allowed && (!refusal || timer_waits_for_user_code()));
    int signal = is_wanted ? pc_signal_claim() : 0;
    struct timespec tick = {0};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    int64_t tick_ns = PC_MAX(tick.tv_nsec, PC_MILLISECOND);
    enum pc_ticks ticks = harmless_ticks(settings, signal);
    /* An event sets a timer whenever its thread wakes, which costs a server more than samples do.
     */
    bool spares_events = settings.is_continuous && settings.signals == PC_SIGNALS_AUTO &&
                         ticks == PC_ALL_TICKS && settings.period_ns >= tick_ns;
    return (struct pc_sources){.signal = signal,
                               .is_taken = is_wanted && !signal,
                               .refusal = is_allowed ? refusal : 0,
                               .ticks = ticks,
                               .spares_events = spares_events,
                               .period_ns = settings.period_ns,
                               .tick_ns = tick_ns,
                               .memory_interval = settings.memory_interval,
                               .shortest_event_ns = read_shortest_event(pc_now(), tick_ns)};
}

bool pc_sources_are_outdated(const struct pc_sources *sources, int64_t now) {
    if ((sources->signal || sources->is_taken) && pc_signal_claim() != sources->signal)
        return true;
    int64_t shortest_ns = read_shortest_event(now, sources->tick_ns);
    return shortest_ns != sources->shortest_event_ns &&
           PC_MAX(shortest_ns, sources->shortest_event_ns) >
               PC_MIN(sources->period_ns, PC_MILLISECOND) / 2;
}
