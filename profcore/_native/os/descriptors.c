#include "os/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "os/seccomp.h"

#define HIGH_FDS 8

static bool private_table;

/* For kernels before 5.9. The copies must go, or the program's pipes would never reach their end.
 */
static bool unshare_and_close_all(void) {
    if (!pc_seccomp_survives(PC_CALL_UNSHARE) || access("/proc/thread-self/fd", R_OK) ||
        unshare(CLONE_FILES))
        return false;
    close(0); /* leaves room for the listing */
    DIR *listing = opendir("/proc/thread-self/fd");
    if (!listing) {
        for (long fd = sysconf(_SC_OPEN_MAX); fd > 0; fd--)
            close((int)fd);
        return true;
    }
    for (struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_name[0] != '.' && atoi(entry->d_name) != dirfd(listing))
            close(atoi(entry->d_name));
    closedir(listing);
    return true;
}

bool pc_is_under_valgrind(void) {
    const char *preload = getenv("LD_PRELOAD");
    return preload && strstr(preload, "vgpreload");
}

void pc_descriptors_isolate(void) {
    /* Valgrind keeps descriptors of its own in the table, and needs them on every thread. */
    private_table = !pc_is_under_valgrind() &&
                    ((pc_seccomp_survives(PC_CALL_CLOSE_RANGE) &&
                      syscall(PC_SYS_CLOSE_RANGE, 0, ~0U, PC_CLOSE_RANGE_UNSHARE) == 0) ||
                     unshare_and_close_all());
    /* Whatever libc might print on this thread must not land in the spool. */
    for (int standard = 0; private_table && standard <= STDERR_FILENO; standard++)
        open("/", O_PATH | O_CLOEXEC);
}

bool pc_descriptors_are_private(void) {
    return private_table;
}

int pc_fd_move_high(int fd) {
    struct rlimit limit;
    if (private_table || fd < 0 || getrlimit(RLIMIT_NOFILE, &limit))
        return fd;
    int high = fcntl(fd, F_DUPFD_CLOEXEC, (int)PC_MIN(limit.rlim_cur, FD_SETSIZE) - HIGH_FDS);
    if (high < 0)
        return fd;
    close(fd);
    return high;
}

int pc_open(const char *path, int flags) {
    return pc_fd_move_high(open(path, flags | O_CLOEXEC, 0600));
}

void pc_fd_own(struct pc_owned_fd *owned, int fd) {
    struct stat status;
    *owned = (struct pc_owned_fd){0};
    if (fd >= 0 && fstat(fd, &status) == 0)
        *owned = (struct pc_owned_fd){true, fd, status.st_dev, status.st_ino};
}

bool pc_fd_is_ours(struct pc_owned_fd *owned) {
    struct stat status;
    if (owned->open && !private_table)
        owned->open = fstat(owned->fd, &status) == 0 && status.st_dev == owned->device &&
                      status.st_ino == owned->inode;
    return owned->open;
}

void pc_fd_close(struct pc_owned_fd *owned) {
    if (pc_fd_is_ours(owned))
        close(owned->fd);
    owned->open = false;
}
