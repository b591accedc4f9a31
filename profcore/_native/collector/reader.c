#include "collector/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "os/descriptors.h"
#include "os/seccomp.h"
#include "os/spawn.h"
#include "spool/control.h"
#include "spool/spool.h"

#define CHECK_INTERVAL (250 * PC_MILLISECOND)
/* Readers that keep dying young, or cannot start, are started more and more slowly. */
#define YOUNG (2 * PC_SECOND)
#define SLOWEST_INTERVAL (30 * PC_SECOND)

__attribute__((weak, visibility("default"))) void __tsan_init(void);

static char **_Atomic arguments, **_Atomic environment; /* A forked child has the same. */

static struct supervision {
    _Atomic bool is_urgent;
    _Atomic int folder; /* plus 1 */
    int64_t due_ns, started_ns, pause_ns;
} supervision;

void pc_reader_set_command(char **new_arguments, char **new_environment) {
    /* Valgrind and ThreadSanitizer end a program that clones without copying its memory. */
    bool is_refused = pc_is_under_valgrind() || __tsan_init;
    environment = new_environment;
    arguments = is_refused ? NULL : new_arguments;
}

void pc_reader_check_soon(void) {
    supervision.is_urgent = true;
}

bool pc_reader_reap(void) {
    return !pc_reap_keeper();
}

int pc_reader_folder(void) {
    return supervision.folder - 1;
}

/* Returns an errno. */
static int start(int lock, int64_t now) {
    struct pc_page *page = pc_own_page(), *first = pc_control_first_page();
    bool was_young =
        supervision.started_ns && now - supervision.started_ns < supervision.pause_ns + YOUNG;
    supervision.pause_ns =
        was_young ? PC_MIN(2 * supervision.pause_ns + CHECK_INTERVAL, SLOWEST_INTERVAL) : 0;
    supervision.started_ns = now;
    supervision.due_ns += supervision.pause_ns;

    PC_STORE(page->adopts_orphans, pc_adopts_orphans());
    bool with_keeper = pc_control_any_adopts_orphans() || pc_orphans_are_neglected();
    if (with_keeper)
        PC_STORE(page->has_keeper, 1);
    int pid = pc_spawn(arguments, environment, lock, with_keeper);
    if (pid < 0)
        return -pid;
    PC_STORE(first->reader_pid, pid);
    PC_STORE(first->keeper_pid, pc_reap_keeper());
    PC_STORE(page->readers_started, page->readers_started + 1);
    return 0;
}

static int start_unless_running(int64_t now) {
    if (!arguments || !pc_seccomp_survives(PC_CALL_EXECVE))
        return ENOEXEC;
    int lock = openat(pc_spool_directory(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0)
        return errno;
    int error =
        flock(lock, LOCK_EX | LOCK_NB) ? errno == EWOULDBLOCK ? 0 : errno : start(lock, now);
    close(lock);
    return error;
}

void pc_reader_supervise(int64_t now) {
    struct pc_page *page = pc_own_page();
    supervision.folder = pc_spool_directory() + 1;
    if (!(PC_LOAD(page->wants_reader) || (page->inherited_ns && !PC_LOAD(page->ending))) ||
        (!atomic_exchange(&supervision.is_urgent, false) && now < supervision.due_ns))
        return;
    supervision.due_ns = now + CHECK_INTERVAL;
    pc_reap_keeper();
    PC_STORE(page->reader_errno, start_unless_running(now));
}

PC_RESET_AFTER_FORK(reader) {
    supervision = (struct supervision){0};
}
