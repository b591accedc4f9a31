#include "os/signal_masks.h"

#include <string.h>
#include <sys/syscall.h>

#include "os/procfs.h"
#include "os/safe_read.h"

static bool holds(uint64_t set, int signal) {
    return set & PC_SIGNAL_BIT(signal);
}

/* While a thread sleeps in one of these calls, /proc shows the call's temporary mask. So the call's
 * arguments must tell: sigwait unblocks what it waits for, and the others swap in a mask. */
static enum pc_mask mask_of_sleeper(int tid, int signal) {
    uint64_t fields[PC_SYSCALL_FIELDS], *arguments = fields + 1;
    int count = pc_read_syscall(tid, fields);
    if (count < PC_SYSCALL_FIELDS)
        return count ? PC_MASK_OPEN : PC_MASK_WAKING;
    switch (fields[0]) {
    case SYS_rt_sigtimedwait:
        return holds(pc_safe_read_word(arguments[0]), signal) ? PC_MASK_BLOCKS : PC_MASK_OPEN;
    case SYS_rt_sigsuspend:
        return PC_MASK_HIDDEN;
    case SYS_ppoll:
        return arguments[3] ? PC_MASK_HIDDEN : PC_MASK_OPEN;
    case SYS_epoll_pwait:
    case PC_SYS_EPOLL_PWAIT2:
        return arguments[4] ? PC_MASK_HIDDEN : PC_MASK_OPEN;
    case SYS_pselect6:
        return pc_safe_read_word(arguments[5]) ? PC_MASK_HIDDEN : PC_MASK_OPEN;
    default:
        return PC_MASK_OPEN;
    }
}

enum pc_mask pc_mask_of(int tid, const char *status, int signal) {
    uint64_t blocked = pc_status_field(status, "\nSigBlk:", 16);
    if (holds(blocked, PC_LIBC_SIGNAL))
        return PC_MASK_MOMENTARY;
    if (holds(blocked, signal))
        return PC_MASK_BLOCKS;
    if (strstr(status, "\nState:\tR"))
        return PC_MASK_WAKING;
    return strstr(status, "\nState:\tS") ? mask_of_sleeper(tid, signal) : PC_MASK_OPEN;
}
