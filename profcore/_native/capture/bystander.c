#include "capture/bystander.h"

#include "base/clock.h"
#include "capture/arch.h"

#define NAP (50 * PC_MICROSECOND)
#define PATIENCE (20 * PC_MILLISECOND)

void pc_leave_signals_to_main_thread(const ucontext_t *context, uint64_t *unwanted) {
    for (int64_t deadline_ns = 0;;) {
        uint64_t pending = 0;
        syscall(SYS_rt_sigpending, &pending, sizeof pending);
        if (!(pending &= ~pc_blocked_at_signal(context) & ~*unwanted))
            return;
        deadline_ns = deadline_ns ? deadline_ns : pc_now() + PATIENCE;
        if (pc_now() > deadline_ns) {
            *unwanted |= pending;
            return;
        }
        syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){.tv_nsec = NAP}, NULL);
    }
}
