#include "capture/bystander.h"

#include "base/clock.h"
#include "capture/arch.h"
#include "os/signal_masks.h"

#define NAP (50 * PC_MICROSECOND)
#define PATIENCE (20 * PC_MILLISECOND)
#define UNWANTED_FOR (5 * PC_SECOND)

void pc_leave_signals_to_main_thread(const ucontext_t *context, int signal,
                                     struct pc_unwanted *unwanted) {
    uint64_t others = pc_blocked_at_signal(context) | PC_SIGNAL_BIT(signal) | PC_LIBC_SIGNAL_BIT;
    for (int64_t deadline_ns = 0;;) {
        uint64_t pending = 0;
        syscall(SYS_rt_sigpending, &pending, sizeof pending);
        if (!(pending &= ~others))
            return;
        int64_t now = pc_now();
        if (now > unwanted->until_ns)
            unwanted->signals = 0;
        if (!(pending & ~unwanted->signals))
            return;
        deadline_ns = deadline_ns ? deadline_ns : now + PATIENCE;
        if (now > deadline_ns) {
            *unwanted = (struct pc_unwanted){unwanted->signals | pending, now + UNWANTED_FOR};
            return;
        }
        syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){.tv_nsec = NAP}, NULL);
    }
}
