#include "spool/control.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/futex.h"
#include "os/descriptors.h"
#include "spool/standing.h"
#include "os/spawn.h"

#define LIVENESS_INTERVAL (250 * PC_MILLISECOND)

/* Never unmapped: a handler on another thread may be reading it at any time. */
static char *arena;
static size_t page_size; /* a control page's, rounded up to the machine's */
static int page_count;
static char *paths[PC_MAX_PAGES];
static bool dead[PC_MAX_PAGES];
static int64_t liveness_checked_ns;

PC_SIGNAL_SAFE static struct pc_page *page_at(int index) {
    return (struct pc_page *)(arena + (size_t)index * page_size);
}

static void *map_zeros(void *address) {
    return mmap(address, PC_MAX_PAGES * page_size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
}

void pc_control_leave(void) {
    if (arena)
        map_zeros(arena);
}

PC_RESET_AFTER_FORK(control) {
    pc_control_leave();
}

bool pc_copies_on_write(const char *directory) {
    const uint32_t btrfs = 0x9123683e, bcachefs = 0xca451a4e, f2fs = 0xf2f52010, nilfs = 0x3434;
    struct statfs status;
    uint32_t type = statfs(directory, &status) ? 0 : (uint32_t)status.f_type;
    return type == btrfs || type == bcachefs || type == f2fs || type == nilfs;
}

static bool map_page(int index, const char *path) {
    free(paths[index]);
    paths[index] = strdup(path);
    PC_STORE(dead[index], false);
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return false;
    bool mapped = paths[index] && lseek(fd, 0, SEEK_END) >= (off_t)sizeof(struct pc_page) &&
                  mmap(page_at(index), page_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                       fd, 0) != MAP_FAILED;
    /* The mapping keeps this lock when the descriptor is closed. */
    struct flock lock = {.l_type = F_WRLCK, .l_start = PC_LOCK_MAPPED, .l_len = 1};
    if (index == page_count - 1)
        fcntl(fd, F_OFD_SETLK, &lock);
    close(fd);
    return mapped;
}

struct pc_page *pc_control_join(char **spool_paths, int count) {
    page_size = PC_MAX((size_t)sysconf(_SC_PAGESIZE), PC_PAGE_SIZE);
    void *zeros = map_zeros(arena);
    if (zeros == MAP_FAILED || count < 1 || count > PC_MAX_PAGES)
        return NULL;
    arena = zeros;
    pc_retire_all();
    PC_STORE(page_count, count);
    for (int i = 0; i < count; i++)
        if (!map_page(i, spool_paths[i]))
            return NULL;
    PC_STORE(pc_own_page()->adopts_orphans, pc_adopts_orphans());
    PC_STORE(pc_own_page()->process_id, pc_page_new_process_id(page_at(0)));
    return pc_own_page();
}

int64_t pc_page_new_process_id(struct pc_page *first) {
    return __atomic_fetch_add(&first->processes, 1, __ATOMIC_SEQ_CST);
}

struct pc_page *pc_control_first_page(void) {
    return page_at(0);
}

struct pc_page *pc_own_page(void) {
    return page_at(page_count - 1);
}

void pc_control_record_exit(void) {
    if (page_count)
        PC_STORE(pc_own_page()->exit_cpu_ns, pc_read_clock(CLOCK_PROCESS_CPUTIME_ID));
}

const char *pc_own_spool_path(void) {
    return paths[page_count - 1];
}

/* The channel of a page that speaks to this process. */
PC_SIGNAL_SAFE static struct pc_channel *channel_of(int index, int wall) {
    bool own = index == PC_LOAD(page_count) - 1;
    return &page_at(index)->channels[wall | (own ? 0 : PC_CHANNEL_CHILDREN)];
}

/* The index of the page whose window this process is an heir of, if that process has gone. */
PC_SIGNAL_SAFE static int departed_testator(void) {
    int own = PC_LOAD(page_count) - 1;
    int64_t generations = own > 0 ? PC_LOAD(page_at(own)->heir_of) : 0;
    if (generations <= 0)
        return -1;
    int index = (int)PC_MAX(own - generations, 0);
    bool was_killed = PC_LOAD(dead[index]) && PC_LOAD(page_at(index)->ending) != PC_ENDING_EXITED;
    return was_killed || PC_LOAD(page_at(index)->bequeathed_ns) ? index : -1;
}

/* Whether a page's process has taken over a window, which covers its descendants too. */
PC_SIGNAL_SAFE static bool has_inherited(int index) {
    return PC_LOAD(page_at(index)->heir_of) && PC_LOAD(page_at(index)->inherited_ns);
}

PC_SIGNAL_SAFE bool pc_control_has_window(void) {
    bool is_covered = departed_testator() >= 0;
    for (int i = PC_LOAD(page_count) - 1; i >= 0 && !is_covered; i--)
        is_covered = (PC_LOAD(channel_of(i, 0)->open) > 0 || has_inherited(i)) && !PC_LOAD(dead[i]);
    return is_covered;
}

PC_SIGNAL_SAFE bool pc_control_take_sample(int64_t now) {
    bool is_covered = pc_control_has_window();
    if (is_covered)
        PC_STORE(page_at(0)->last_sample_ns, now);
    return is_covered;
}

bool pc_control_any_adopts_orphans(void) {
    for (int i = 0; i < page_count; i++)
        if (PC_LOAD(page_at(i)->adopts_orphans))
            return true;
    return false;
}

static bool wants_samples(struct pc_channel *channel, int64_t now) {
    return PC_LOAD(channel->open) > 0 || now - PC_LOAD(channel->closed_ns) < PC_LINGER_NS;
}

/* A collector holds a lock on its spool, which the kernel drops however the process ends. */
static bool has_died(int index) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = PC_LOCK_COLLECTING, .l_len = 1};
    int fd = pc_open(paths[index], O_RDONLY | O_NOFOLLOW);
    if (fd < 0)
        return false;
    bool unlocked = fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
    close(fd);
    return unlocked;
}

static void inherit(void) {
    struct pc_page *own = pc_own_page();
    int index = departed_testator();
    if (index < 0 || own->inherited_ns)
        return;
    int64_t since_ns = PC_LOAD(page_at(index)->bequeathed_ns);
    PC_STORE(own->inherited_ns, since_ns ? since_ns : PC_LOAD(page_at(index)->written_ns));
    pc_control_notify();
}

struct pc_request pc_control_request(int64_t now) {
    struct pc_request request = {.flush_ns = PC_LOAD(page_at(0)->reader_flush_ns)};
    bool check_liveness = now - liveness_checked_ns > LIVENESS_INTERVAL;
    if (check_liveness)
        liveness_checked_ns = now;
    for (int i = 0; i < page_count; i++) {
        struct pc_page *page = page_at(i);
        if (page == pc_own_page())
            inherit();
        request.flush_ns = PC_MAX(request.flush_ns, PC_LOAD(page->flush_request_ns));
        if (dead[i] || !(wants_samples(channel_of(i, 0), now) || has_inherited(i)))
            continue;
        if (check_liveness && page != pc_own_page() && has_died(i)) {
            PC_STORE(dead[i], true);
            continue;
        }
        request.wall |= wants_samples(channel_of(i, PC_CHANNEL_WALL), now) ||
                        (has_inherited(i) && PC_LOAD(page->heir_of_wall));
        /* The nearest process with a window decides. */
        int64_t rate = PC_LOAD(page->rate);
        request.settings.period_ns = PC_SECOND / PC_MAX(1, PC_MIN(rate, 10000));
        request.settings.native = PC_LOAD(page->native);
        request.settings.frame_pointers_only = PC_LOAD(page->frame_pointers_only);
        request.settings.signals = (enum pc_signals)PC_LOAD(page->signals);
        request.spool_limit = PC_LOAD(page->spool_limit);
    }
    return request;
}

uint32_t pc_control_doorbell(void) {
    return PC_LOAD(page_at(0)->doorbell);
}

void pc_control_wait(uint32_t seen, int64_t timeout_ns) {
    pc_futex_wait(&page_at(0)->doorbell, seen, timeout_ns);
}

void pc_control_notify(void) {
    __atomic_fetch_add(&page_at(0)->doorbell, 1, __ATOMIC_SEQ_CST);
    pc_futex_wake(&page_at(0)->doorbell);
}
