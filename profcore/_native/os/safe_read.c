#include "os/safe_read.h"

#include <fcntl.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "os/descriptors.h"
#include "os/seccomp.h"

static _Atomic int readable_pid; /* 0 where process_vm_readv is refused */
static struct pc_owned_fd pipe_out, pipe_in;

PC_SIGNAL_SAFE static ssize_t read_by_call(int pid, uint64_t address, void *out, size_t size) {
    struct iovec local = {out, size}, remote = {(void *)address, size};
    /* The last goes on the stack, where clang leaves the upper half of an int as it was. */
    return syscall(SYS_process_vm_readv, pid, &local, 1UL, &remote, 1UL, 0UL);
}

void pc_safe_read_open(void) {
    /* Not the process's id, which has no memory once its first thread has ended. */
    int pid = pc_tid(), copy;
    bool works = pc_seccomp_survives(PC_CALL_PROCESS_VM_READV) &&
                 read_by_call(pid, (uint64_t)&pid, &copy, sizeof copy) == sizeof copy;
    readable_pid = works ? pid : 0;
}

void pc_safe_read_close(void) {
    readable_pid = 0;
    pc_fd_close(&pipe_out);
    pc_fd_close(&pipe_in);
}

PC_RESET_AFTER_FORK(safe_read) {
    if (!pc_descriptors_are_private())
        pc_safe_read_close();
    readable_pid = 0;
    pipe_out.open = pipe_in.open = false;
}

PC_SIGNAL_SAFE bool pc_read_in_handler(uint64_t address, void *out, size_t size) {
    int pid = readable_pid;
    return pid && read_by_call(pid, address, out, size) == (ssize_t)size;
}

/* Writing unmapped memory to a pipe gives EFAULT, and needs neither /proc nor a rare call. */
static bool read_by_pipe(uint64_t address, void *out, size_t size) {
    if (!pc_fd_is_ours(&pipe_out) || !pc_fd_is_ours(&pipe_in)) {
        int ends[2];
        pc_safe_read_close();
        if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
            return false;
        pc_fd_own(&pipe_out, pc_fd_move_high(ends[0]));
        pc_fd_own(&pipe_in, pc_fd_move_high(ends[1]));
    }
    ssize_t written = syscall(SYS_write, pipe_in.fd, address, size);
    return written > 0 && read(pipe_out.fd, out, (size_t)written) == (ssize_t)size;
}

size_t pc_safe_read_some(uint64_t address, void *out, size_t size) {
    if (readable_pid) {
        ssize_t got = read_by_call(readable_pid, address, out, size);
        return (size_t)PC_MAX(got, 0);
    }
    size_t done = 0;
    while (done < size) {
        size_t step = PC_MIN(size - done, PC_SMALLEST_PAGE - (address + done) % PC_SMALLEST_PAGE);
        if (!read_by_pipe(address + done, (char *)out + done, step))
            break;
        done += step;
    }
    return done;
}

bool pc_safe_read(uint64_t address, void *out, size_t size) {
    return pc_safe_read_some(address, out, size) == size;
}

uint64_t pc_safe_read_word(uint64_t address) {
    uint64_t word;
    return address && pc_safe_read(address, &word, sizeof word) ? word : 0;
}
