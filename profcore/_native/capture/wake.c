#include "capture/wake.h"

#include "base/clock.h"
#include "base/fork_reset.h"

struct pc_wake pc_wake;

void pc_wake_unmap_page(void) {
    void *page = atomic_exchange(&pc_wake.page, NULL);
    if (page)
        syscall(SYS_munmap, page, 1); /* The kernel rounds that up to the page. */
}

void pc_wake_collector(void) {
    int tid = pc_wake.tid;
    if (!tid || atomic_exchange(&pc_wake.woken, true) || syscall(SYS_getpid) != pc_wake.pid)
        return;
    syscall(SYS_tgkill, pc_wake.pid, tid, PC_WAKE_SIGNAL);
    pc_wake_unmap_page();
}

PC_RESET_AFTER_FORK(wake) {
    pc_wake = (struct pc_wake){0}; /* A child does not inherit the page. */
}
