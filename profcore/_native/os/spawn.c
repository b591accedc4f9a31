#include "os/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fork_reset.h"
#include "base/futex.h"
#include "os/procfs.h"
#include "os/seccomp.h"

#define STACK_SIZE (64 * 1024)
#define FIRST_PID_NAMESPACE 0xeffffffcU /* the inode of the machine's own */
#define USUAL_FDS_MAX 65536

/* Both children run in our memory, with the collector's errno, while the collector waits. */
struct launch {
    _Alignas(16) char keeper_stack[STACK_SIZE];
    _Alignas(16) char program_stack[STACK_SIZE];
    char *const *arguments, *const *environment;
    int fd, fd_count, pid, error;
    bool with_keeper;
    uint32_t is_done;
};

static struct launch *launch;
static _Atomic int keeper;

bool pc_adopts_orphans(void) {
    int is_subreaper = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    return is_subreaper || getpid() == 1;
}

bool pc_orphans_are_neglected(void) {
    struct stat space;
    char status[PC_STATUS_SIZE] = "";
    if (stat("/proc/self/ns/pid", &space) || space.st_ino == FIRST_PID_NAMESPACE)
        return false;
    int fd = open("/proc/1/status", O_RDONLY | O_CLOEXEC);
    bool is_known = read(fd, status, sizeof status - 1) > 0;
    close(fd);
    uint64_t heeded = pc_status_field(status, "\nSigCgt:", 16) |
                      pc_status_field(status, "\nSigBlk:", 16) |
                      pc_status_field(status, "\nSigIgn:", 16);
    return is_known && !(heeded >> (SIGCHLD - 1) & 1);
}

static int run_program(void *unused) {
    (void)unused;
    syscall(SYS_execve, launch->arguments[0], launch->arguments, launch->environment);
    launch->error = errno;
    return 1;
}

/* A copy of a descriptor would keep the program's pipes open, and our locks held. */
static void keep_one_descriptor(void) {
    if (launch->fd != PC_SPAWN_FD)
        syscall(SYS_dup3, launch->fd, PC_SPAWN_FD, 0);
    syscall(SYS_fcntl, PC_SPAWN_FD, F_SETFD, 0);
    for (int fd = 0; fd < launch->fd_count; fd++)
        if (fd != PC_SPAWN_FD)
            syscall(SYS_close, fd);
    for (int fd = 0; fd < PC_SPAWN_FD; fd++)
        if (syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR) < 0)
            syscall(SYS_openat, AT_FDCWD, "/", O_PATH);
}

/* libc's call would set errno, which is the collector's, and may be gone. */
static void await_children(void) {
#ifdef __x86_64__
    long number = SYS_wait4;
    register long usage __asm__("r10") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(-1L), "S"(0L), "d"(0L), "r"(usage)
                     : "rcx", "r11", "memory");
#else
    register long number __asm__("x8") = SYS_wait4, pid __asm__("x0") = -1;
    register long status __asm__("x1") = 0, options __asm__("x2") = 0, usage __asm__("x3") = 0;
    __asm__ volatile("svc 0"
                     : "+r"(pid)
                     : "r"(number), "r"(status), "r"(options), "r"(usage)
                     : "memory");
#endif
}

static int run_first_child(void *unused) {
    (void)unused;
    /* Left to the kernel to reap, the program's CPU time is not added to that of our children. */
    const uint64_t default_action[4] = {0, SA_NOCLDWAIT};
    syscall(SYS_rt_sigaction, SIGCHLD, default_action, NULL, sizeof(uint64_t));
    syscall(SYS_setsid);
    syscall(SYS_chdir, "/");
    keep_one_descriptor();
    int pid = clone(run_program, launch->program_stack + STACK_SIZE,
                    CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
    if (pid < 0)
        launch->error = errno;
    launch->pid = pid;
    bool waits = pid > 0 && (launch->with_keeper || launch->error);
    syscall(SYS_close, PC_SPAWN_FD);
    /* The process may give up its privileges later, and can write to this very stack. */
    if (launch->with_keeper)
        pc_seccomp_only_wait();
    PC_STORE(launch->is_done, 1);
    pc_futex_wake(&launch->is_done);
    /* From here on no call touches errno. */
    if (waits)
        await_children();
    return (int)syscall(SYS_exit, 0);
}

static int count_descriptors(void) {
    char status[PC_STATUS_SIZE];
    pc_read_task_file(pc_tid(), "status", status, sizeof status);
    int count = (int)pc_status_field(status, "\nFDSize:", 10);
    return count ? count : (int)PC_MIN(sysconf(_SC_OPEN_MAX), USUAL_FDS_MAX);
}

int pc_reap_keeper(void) {
    int pid = keeper;
    if (pid && waitpid(pid, NULL, __WALL | WNOHANG))
        keeper = pid = 0;
    return pid;
}

int pc_spawn(char *const *arguments, char *const *environment, int fd, bool with_keeper) {
    if (!pc_seccomp_survives(PC_CALL_EXECVE))
        return -EPERM;
    /* Its program has let go of what it had, so it is about to end. */
    for (int tries = 0; pc_reap_keeper(); tries++)
        if (tries == 100 || usleep(1000))
            return -EBUSY;
    if (!launch) {
        void *memory =
            mmap(NULL, sizeof *launch, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED)
            return -errno;
        launch = memory;
    }
    launch->arguments = arguments;
    launch->environment = environment;
    launch->fd = fd;
    launch->fd_count = count_descriptors();
    launch->with_keeper = with_keeper;
    launch->is_done = launch->error = 0;
    int child = clone(run_first_child, launch->keeper_stack + STACK_SIZE, CLONE_VM, NULL);
    if (child < 0)
        return -errno;
    while (!PC_LOAD(launch->is_done)) {
        pc_futex_wait(&launch->is_done, 0, 50 * PC_MILLISECOND);
        if (!PC_LOAD(launch->is_done) && waitpid(child, NULL, __WALL | WNOHANG))
            return -ECHILD;
    }
    if (with_keeper && !launch->error)
        keeper = child;
    else
        waitpid(child, NULL, __WALL);
    return launch->error ? -launch->error : launch->pid;
}

PC_RESET_AFTER_FORK(spawn) {
    keeper = 0;
}
