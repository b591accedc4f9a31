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
#include "spool/segments.h"
#include "spool/standing.h"
#include "os/spawn.h"

#define LIVENESS_INTERVAL (250 * PC_MILLISECOND)
#define DUMP_RATE 1000
#define DUMP_PATIENCE (5 * PC_SECOND)
/* A visitor reads along, and no reader may be there to delete what it has read. */
#define VISITOR_SPOOL_LIMIT (32 * 1024 * 1024)

/* Never unmapped: a handler on another thread may be reading it at any time. */
static char *arena;
static size_t page_size; /* a control page's, rounded up to the machine's */
static int page_count;
static char *paths[PC_MAX_PAGES];
static bool dead[PC_MAX_PAGES];
static int64_t liveness_checked_ns;
static struct visit {
    int64_t seen_ns; /* the page's `visited_ns` when its locks were last read */
    unsigned locks;  /* a bit for each pc_lock that visitors hold */
} visits[PC_MAX_PAGES];
static _Atomic bool is_sampled_for_visitor;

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
    is_sampled_for_visitor = false;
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
    visits[index] = (struct visit){0};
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
PC_SIGNAL_SAFE static struct pc_channel *channel_of(int index, int kind) {
    bool own = index == PC_LOAD(page_count) - 1;
    return &page_at(index)->channels[kind | (own ? 0 : PC_CHANNEL_CHILDREN)];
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
    bool is_covered = is_sampled_for_visitor || departed_testator() >= 0;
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

/* After a change of user or root, only the directory's descriptor leads there. */
static int open_page(int index) {
    const char *name = strrchr(paths[index], '/') + 1;
    return pc_fd_move_high(openat(pc_spool_directory(), name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
}

/* F_UNLCK if nobody holds it, and -1 if that is unknown. */
static int kind_of_lock(int fd, enum pc_lock byte) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) ? -1 : lock.l_type;
}

/* A collector holds a lock on its spool, which the kernel drops however the process ends. */
static bool has_died(int index) {
    int fd = open_page(index);
    if (fd < 0)
        return false;
    bool unlocked = kind_of_lock(fd, PC_LOCK_COLLECTING) == F_UNLCK;
    close(fd);
    return unlocked;
}

static unsigned visitors_locks(int index, bool may_have_left) {
    struct visit *visit = &visits[index];
    int64_t visited_ns = PC_LOAD(page_at(index)->visited_ns);
    if (visited_ns == visit->seen_ns && !(visit->locks && may_have_left))
        return visit->locks;
    *visit = (struct visit){.seen_ns = visited_ns};
    int fd = open_page(index);
    if (fd < 0)
        return 0;
    for (enum pc_lock byte = PC_LOCK_VISIT; byte <= PC_LOCK_DESCENDANTS; byte++)
        visit->locks |= (unsigned)(kind_of_lock(fd, byte) == F_RDLCK) << byte;
    close(fd);
    return visit->locks;
}

static int64_t period_of(int64_t rate) {
    return PC_SECOND / PC_MAX(1, PC_MIN(rate, 10000));
}

static int64_t interval_of(int64_t bytes) {
    return PC_MAX(1, PC_MIN(bytes, INT64_C(1) << 30));
}

/* Beside a window, a visitor can only raise the rate, and add waits and memory. */
static void add_visitors(struct pc_request *request, int64_t now, bool may_have_left) {
    bool wants_samples = false;
    enum pc_signals signals = PC_SIGNALS_AUTO; /* Each later one is more careful. */
    for (int i = 0; i < page_count; i++)
        signals = PC_MAX(signals, (enum pc_signals)PC_LOAD(page_at(i)->signals));
    for (int i = 0; i < page_count; i++) {
        struct pc_page *page = page_at(i);
        unsigned locks = visitors_locks(i, may_have_left);
        request->is_visited |= locks != 0;
        int64_t asked_ns = PC_LOAD(page->dump_asked_ns);
        bool dumps = locks && asked_ns > PC_MAX(pc_own_page()->dumped_ns, now - DUMP_PATIENCE);
        if (dumps)
            request->dump_ns = PC_MAX(request->dump_ns, asked_ns);
        bool reaches = page == pc_own_page() || locks & 1 << PC_LOCK_DESCENDANTS;
        bool samples = reaches && locks & 1 << PC_LOCK_SAMPLES;
        if (!samples && !dumps)
            continue;
        wants_samples = true;
        request->wall |= samples && locks & 1 << PC_LOCK_WAITS;
        int64_t rate = samples ? PC_LOAD(page->visitor_rate) : 0;
        struct pc_settings *settings = &request->settings;
        if (!settings->period_ns) {
            *settings = (struct pc_settings){
                .period_ns = period_of(samples ? rate : DUMP_RATE),
                .native = !samples || PC_LOAD(page->visitor_native),
                .frame_pointers_only = samples && PC_LOAD(page->visitor_frame_pointers_only),
                .signals = signals};
            request->spool_limit = request->serves_no_window ? VISITOR_SPOOL_LIMIT : 0;
        } else if (rate) {
            settings->period_ns = PC_MIN(settings->period_ns, period_of(rate));
        }
        if (samples && locks & 1 << PC_LOCK_MEMORY && !settings->memory_interval)
            settings->memory_interval = interval_of(PC_LOAD(page->visitor_memory_interval));
    }
    is_sampled_for_visitor = wants_samples;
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
    struct pc_request request = {.flush_ns = PC_LOAD(page_at(0)->reader_flush_ns),
                                 .serves_no_window = true};
    bool check_liveness = now - liveness_checked_ns > LIVENESS_INTERVAL;
    if (check_liveness)
        liveness_checked_ns = now;
    for (int i = 0; i < page_count; i++) {
        struct pc_page *page = page_at(i);
        if (page == pc_own_page())
            inherit();
        request.flush_ns = PC_MAX(request.flush_ns, PC_LOAD(page->flush_request_ns));
        request.serves_no_window &= !PC_LOAD(page->role);
        if (dead[i] || !(wants_samples(channel_of(i, 0), now) || has_inherited(i)))
            continue;
        if (check_liveness && page != pc_own_page() && has_died(i)) {
            PC_STORE(dead[i], true);
            continue;
        }
        request.wall |= wants_samples(channel_of(i, PC_CHANNEL_WALL), now) ||
                        (has_inherited(i) && PC_LOAD(page->heir_of_wall));
        request.settings.is_continuous |= PC_LOAD(page->continuous) != PC_CONTINUOUS_NOT;
        /* The nearest process with a window decides. */
        if (wants_samples(channel_of(i, PC_CHANNEL_MEMORY), now) ||
            (has_inherited(i) && PC_LOAD(page->heir_of_memory)))
            request.settings.memory_interval = interval_of(PC_LOAD(page->memory_interval));
        request.settings.period_ns = period_of(PC_LOAD(page->rate));
        request.settings.native = PC_LOAD(page->native);
        request.settings.frame_pointers_only = PC_LOAD(page->frame_pointers_only);
        request.settings.signals = (enum pc_signals)PC_LOAD(page->signals);
        request.spool_limit = PC_LOAD(page->spool_limit);
    }
    add_visitors(&request, now, check_liveness);
    return request;
}

uint32_t pc_control_doorbell(void) {
    return PC_LOAD(page_at(0)->doorbell);
}

void pc_control_wait(uint32_t seen, int64_t timeout_ns) {
    pc_futex_wait(&page_at(0)->doorbell, seen, timeout_ns);
}

void pc_page_notify(struct pc_page *first) {
    __atomic_fetch_add(&first->doorbell, 1, __ATOMIC_SEQ_CST);
    pc_futex_wake(&first->doorbell);
}

void pc_control_notify(void) {
    pc_page_notify(page_at(0));
}
