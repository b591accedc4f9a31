/* Whether another thread blocks a signal. Collector only. */
#pragma once

#include "base/common.h"

#define PC_LAST_SIGNAL 64
#define PC_SIGNAL_BIT(signal) (UINT64_C(1) << ((signal) - 1))
/* Calls that take a mask, and that older headers lack. */
#define PC_SYS_IO_URING_ENTER 426
#define PC_SYS_EPOLL_PWAIT2 441

/* libc lets no program block this one, and blocks it itself only while a thread starts. Our handler
 * blocks it too, so that a thread preempted in there is not taken for one that blocks our signal.
 */
#define PC_LIBC_SIGNAL 32
#define PC_LIBC_SIGNAL_BIT PC_SIGNAL_BIT(PC_LIBC_SIGNAL)

enum pc_mask {
    PC_MASK_OPEN,
    PC_MASK_BLOCKS,
    PC_MASK_MOMENTARY, /* it is in our handler, or libc is starting a thread */
    PC_MASK_HIDDEN,    /* it sleeps in a call that has swapped its mask for another */
    PC_MASK_WAKING,    /* it looks open, but the thread runs, and may be just leaving such a call */
};

/* `status` is the text of the thread's /proc status file, just read. */
enum pc_mask pc_mask_of(int tid, const char *status, int signal);
