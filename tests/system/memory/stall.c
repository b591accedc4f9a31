#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns a child that keeps that thread of its parent's stopped, or -1. */
int stall(int tid) {
    int ends[2];
    char is_stopped = 0;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    int child = pipe(ends) ? -1 : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (!child) {
        is_stopped = !ptrace(PTRACE_SEIZE, tid, 0, 0) && !ptrace(PTRACE_INTERRUPT, tid, 0, 0) &&
                     waitpid(tid, 0, __WALL) == tid;
        if (write(ends[1], &is_stopped, 1) == 1)
            pause();
        _exit(0);
    }
    return read(ends[0], &is_stopped, 1) == 1 && is_stopped ? child : -1;
}
