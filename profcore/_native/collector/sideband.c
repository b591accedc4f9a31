#include "collector/sideband.h"

#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "capture/wake.h"
#include "collector/timers.h"
#include "stacks/mappings.h"

#define DATA_PAGES 2
#define EVENTS_AT_ONCE 64
#define DEAF_SLEEP_MAX (10 * PC_MILLISECOND)

static struct watch {
    bool open;
    int epoll_fd, anchor_fd, wake_fd;
    size_t page_size;
} watch;

struct report {
    struct perf_event_header header;
    uint32_t pid;
    union {
        struct {
            uint32_t parent_pid, tid;
        } fork;
        struct __attribute__((packed)) {
            uint32_t tid;
            uint64_t start, size, offset, device, inode, generation;
            uint32_t protection, flags;
            char path[PATH_MAX + 32]; /* and the time, in the record's last 8 bytes */
        } map;
    };
};

static int open_idle_event(void) {
    return pc_open_event((struct perf_event_attr){.config = PERF_COUNT_SW_DUMMY, .disabled = 1}, 0);
}

void pc_watch_open(void) {
    if (watch.open)
        return;
    /* While the system has no event at all, opening one takes milliseconds. This one stays. */
    int anchor_fd = open_idle_event();
    if (anchor_fd < 0)
        return;
    watch = (struct watch){.open = true,
                           .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
                           .anchor_fd = anchor_fd,
                           .wake_fd = -1,
                           .page_size = (size_t)sysconf(_SC_PAGESIZE)};
    if (watch.epoll_fd < 0)
        pc_watch_close();
}

void pc_watch_close(void) {
    if (watch.open) {
        pc_wake_unmap_page();
        close(watch.wake_fd);
        close(watch.epoll_fd);
        close(watch.anchor_fd);
    }
    watch.open = false;
}

PC_RESET_AFTER_FORK(watch) {
    watch.open = false;
}

bool pc_watch_start(struct pc_thread *thread) {
    struct perf_event_attr attributes = {.config = PERF_COUNT_SW_DUMMY,
                                         .sample_type = PERF_SAMPLE_TIME,
                                         .sample_id_all = 1,
                                         .use_clockid = 1,
                                         .clockid = CLOCK_MONOTONIC,
                                         .task = 1,
                                         .mmap = 1,
                                         .mmap2 = 1,
                                         .watermark = 1,
                                         .wakeup_watermark = 1};
    if (!watch.open || (thread->sideband.fd = pc_open_event(attributes, thread->tid)) < 0)
        return false;
    void *ring = mmap(NULL, (1 + DATA_PAGES) * watch.page_size, PROT_READ | PROT_WRITE, MAP_SHARED,
                      thread->sideband.fd, 0);
    thread->sideband.ring = ring == MAP_FAILED ? NULL : ring;
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = thread};
    if (thread->sideband.ring &&
        !epoll_ctl(watch.epoll_fd, EPOLL_CTL_ADD, thread->sideband.fd, &interest))
        return true;
    pc_watch_stop(thread);
    return false;
}

void pc_watch_stop(struct pc_thread *thread) {
    if (thread->sideband.ring)
        munmap(thread->sideband.ring, (1 + DATA_PAGES) * watch.page_size);
    if (thread->sideband.fd >= 0) {
        epoll_ctl(watch.epoll_fd, EPOLL_CTL_DEL, thread->sideband.fd, NULL);
        close(thread->sideband.fd);
    }
    thread->sideband.ring = NULL;
    thread->sideband.fd = -1;
}

static void copy_out(const struct pc_thread *thread, uint64_t position, void *out, size_t size) {
    const uint8_t *data = (const uint8_t *)thread->sideband.ring + watch.page_size;
    size_t capacity = DATA_PAGES * watch.page_size, start = position % capacity;
    size_t first = PC_MIN(size, capacity - start);
    memcpy(out, data + start, first);
    memcpy((uint8_t *)out + first, data, size - first);
}

static void act_on(struct report *report) {
    int64_t time_ns;
    memcpy(&time_ns, (char *)report + report->header.size - sizeof time_ns, sizeof time_ns);
    if (report->header.type == PERF_RECORD_FORK && report->pid == report->fork.parent_pid) {
        pc_thread_started((int)report->fork.tid);
        struct pc_thread *thread = pc_thread_find((int)report->fork.tid);
        if (thread)
            thread->sideband.born_ns = time_ns;
    } else if (report->header.type == PERF_RECORD_MMAP2) {
        pc_mappings_announce(&(struct pc_mapped_file){.start = report->map.start,
                                                      .end = report->map.start + report->map.size,
                                                      .offset = report->map.offset,
                                                      .inode = report->map.inode,
                                                      .path = report->map.path},
                             time_ns);
    }
}

static void read_reports(struct pc_thread *thread) {
    struct perf_event_mmap_page *page = thread->sideband.ring;
    uint64_t head = PC_LOAD(page->data_head), tail = page->data_tail;
    bool may_have_overflowed = head - tail > DATA_PAGES * watch.page_size - 512;
    struct report report;
    for (; tail < head; tail += report.header.size) {
        copy_out(thread, tail, &report.header, sizeof report.header);
        if (report.header.size < sizeof report.header || report.header.size > sizeof report)
            break;
        copy_out(thread, tail, &report, report.header.size);
        act_on(&report);
    }
    PC_STORE(page->data_tail, head);
    if (may_have_overflowed) {
        pc_mappings_refresh();
        pc_threads_scan();
    }
}

void pc_watch_poll(void) {
    struct epoll_event ready[EVENTS_AT_ONCE];
    for (int count = EVENTS_AT_ONCE; watch.open && count == EVENTS_AT_ONCE;) {
        count = epoll_wait(watch.epoll_fd, ready, EVENTS_AT_ONCE, 0);
        /* Polling an event uses up its readiness, so every buffer is looked at instead. */
        PC_EACH_THREAD(thread) {
            struct perf_event_mmap_page *page = thread->sideband.ring;
            if (page && PC_LOAD(page->data_head) != page->data_tail)
                read_reports(thread);
        }
        for (int i = 0; i < count; i++)
            if (ready[i].events & EPOLLHUP)
                pc_thread_died(ready[i].data.ptr);
    }
}

/* A new event each time, as mapping the old one again would wait for an RCU grace period. */
static bool prepare_waking(void) {
    if (pc_wake.page)
        return true;
    close(watch.wake_fd);
    watch.wake_fd = open_idle_event();
    void *page = mmap(NULL, watch.page_size, PROT_READ, MAP_SHARED, watch.wake_fd, 0);
    if (page != MAP_FAILED)
        pc_wake.page = page;
    return page != MAP_FAILED;
}

void pc_watch_sleep(int64_t timeout_ns) {
    bool wants_reports = watch.open && pc_threads_are_watched();
    bool can_poll = wants_reports && prepare_waking();
    if (pc_wake.woken)
        return;
    struct timespec timeout = pc_timespec(timeout_ns);
    struct pollfd sources[] = {{watch.epoll_fd, POLLIN, 0}, {watch.wake_fd, POLLIN, 0}};
    /* ppoll fails under a descriptor limit below 2. */
    if (can_poll && ppoll(sources, 2, &timeout, NULL) >= 0)
        return;
    if (wants_reports)
        timeout = pc_timespec(PC_MIN(timeout_ns, DEAF_SLEEP_MAX));
    sigset_t wake;
    sigemptyset(&wake);
    sigaddset(&wake, PC_WAKE_SIGNAL);
    sigtimedwait(&wake, NULL, &timeout);
}
