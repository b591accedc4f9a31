#include "os/signal_masks.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "os/procfs.h"
#include "os/safe_read.h"

#define SYS_EPOLL_PWAIT2 441
#define ARGUMENTS 6

static bool holds(uint64_t set, int signal) {
    return set >> (signal - 1) & 1;
}

static uint64_t read_word(uint64_t address) {
    uint64_t word;
    return address && pc_safe_read(address, &word, sizeof word) ? word : 0;
}

/* The status file shows the mask of the moment, in which sigwait has opened what it waits for. */
static enum pc_mask mask_of_sleeper(int tid, int signal) {
    char text[256], *at;
    uint64_t arguments[ARGUMENTS];
    if (!pc_read_task_file(tid, "syscall", text, sizeof text))
        return PC_MASK_OPEN;
    long call = strtol(text, &at, 10);
    if (at == text)
        return PC_MASK_WAKING;
    for (int i = 0; i < ARGUMENTS; i++)
        arguments[i] = strtoull(at, &at, 0);
    switch (call) {
    case SYS_rt_sigtimedwait:
        return holds(read_word(arguments[0]), signal) ? PC_MASK_BLOCKS : PC_MASK_OPEN;
    case SYS_rt_sigsuspend:
        return PC_MASK_HIDDEN;
    case SYS_ppoll:
        return arguments[3] ? PC_MASK_HIDDEN : PC_MASK_OPEN;
    case SYS_epoll_pwait:
    case SYS_EPOLL_PWAIT2:
        return arguments[4] ? PC_MASK_HIDDEN : PC_MASK_OPEN;
    case SYS_pselect6:
        return read_word(arguments[5]) ? PC_MASK_HIDDEN : PC_MASK_OPEN;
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
