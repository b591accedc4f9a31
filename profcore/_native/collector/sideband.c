#include "collector/sideband.h"

#include <errno.h>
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
#define UNPOLLED_SLEEP_MAX (10 * PC_MILLISECOND)

static struct sideband {
    bool open;
    int epoll_fd, anchor_fd, wake_fd;
    size_t page_size;
} sideband;

struct record {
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

int pc_sideband_open(void) {
    if (sideband.open)
        return 0;
    /* While the system has no event at all, opening one takes milliseconds. This one stays. */
    int anchor_fd = open_idle_event();
    if (anchor_fd < 0)
        return errno;
    sideband = (struct sideband){.open = true,
                                 .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
                                 .anchor_fd = anchor_fd,
                                 .wake_fd = -1,
                                 .page_size = (size_t)sysconf(_SC_PAGESIZE)};
    if (sideband.epoll_fd < 0)
        pc_sideband_close();
    return 0;
}

void pc_sideband_close(void) {
    if (sideband.open) {
        pc_wake_unmap_page();
        close(sideband.wake_fd);
        close(sideband.epoll_fd);
        close(sideband.anchor_fd);
    }
    sideband.open = false;
}

PC_RESET_AFTER_FORK(sideband) {
    sideband.open = false;
}

bool pc_sideband_start(struct pc_thread *thread) {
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
    if (!sideband.open || (thread->sideband.fd = pc_open_event(attributes, thread->tid)) < 0)
        return false;
    void *ring = mmap(NULL, (1 + DATA_PAGES) * sideband.page_size, PROT_READ | PROT_WRITE,
                      MAP_SHARED, thread->sideband.fd, 0);
    thread->sideband.ring = ring == MAP_FAILED ? NULL : ring;
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = thread};
    if (thread->sideband.ring &&
        !epoll_ctl(sideband.epoll_fd, EPOLL_CTL_ADD, thread->sideband.fd, &interest))
        return true;
    pc_sideband_stop(thread);
    return false;
}

void pc_sideband_stop(struct pc_thread *thread) {
    if (thread->sideband.ring)
        munmap(thread->sideband.ring, (1 + DATA_PAGES) * sideband.page_size);
    if (thread->sideband.fd >= 0) {
        epoll_ctl(sideband.epoll_fd, EPOLL_CTL_DEL, thread->sideband.fd, NULL);
        close(thread->sideband.fd);
    }
    thread->sideband.ring = NULL;
    thread->sideband.fd = -1;
}

static void copy_out(const struct pc_thread *thread, uint64_t position, void *out, size_t size) {
    const uint8_t *data = (const uint8_t *)thread->sideband.ring + sideband.page_size;
    size_t capacity = DATA_PAGES * sideband.page_size, start = position % capacity;
    size_t first = PC_MIN(size, capacity - start);
    memcpy(out, data + start, first);
    memcpy((uint8_t *)out + first, data, size - first);
}

static void act_on(struct record *record) {
    int64_t time_ns;
    memcpy(&time_ns, (char *)record + record->header.size - sizeof time_ns, sizeof time_ns);
    if (record->header.type == PERF_RECORD_FORK && record->pid == record->fork.parent_pid) {
        pc_thread_started((int)record->fork.tid);
        struct pc_thread *thread = pc_thread_find((int)record->fork.tid);
        if (thread)
            thread->sideband.born_ns = time_ns;
    } else if (record->header.type == PERF_RECORD_MMAP2) {
        pc_mappings_add_event(&(struct pc_mapped_file){.start = record->map.start,
                                                       .end = record->map.start + record->map.size,
                                                       .offset = record->map.offset,
                                                       .inode = record->map.inode,
                                                       .path = record->map.path},
                              time_ns);
    }
}

static void read_records(struct pc_thread *thread) {
    struct perf_event_mmap_page *page = thread->sideband.ring;
    uint64_t head = PC_LOAD(page->data_head), tail = page->data_tail;
    bool may_have_overflowed = head - tail > DATA_PAGES * sideband.page_size - 512;
    struct record record;
    for (; tail < head; tail += record.header.size) {
        copy_out(thread, tail, &record.header, sizeof record.header);
        if (record.header.size < sizeof record.header || record.header.size > sizeof record)
            break;
        copy_out(thread, tail, &record, record.header.size);
        act_on(&record);
    }
    PC_STORE(page->data_tail, head);
    if (may_have_overflowed) {
        pc_mappings_refresh();
        pc_threads_scan();
    }
}

void pc_sideband_poll(void) {
    struct epoll_event ready[EVENTS_AT_ONCE];
    for (int count = EVENTS_AT_ONCE; sideband.open && count == EVENTS_AT_ONCE;) {
        count = epoll_wait(sideband.epoll_fd, ready, EVENTS_AT_ONCE, 0);
        /* Polling an event uses up its readiness, so every buffer is checked instead. */
        PC_EACH_THREAD(thread) {
            struct perf_event_mmap_page *page = thread->sideband.ring;
            if (page && PC_LOAD(page->data_head) != page->data_tail)
                read_records(thread);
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
    close(sideband.wake_fd);
    sideband.wake_fd = open_idle_event();
    void *page = mmap(NULL, sideband.page_size, PROT_READ, MAP_SHARED, sideband.wake_fd, 0);
    if (page != MAP_FAILED)
        pc_wake.page = page;
    return page != MAP_FAILED;
}

void pc_sideband_sleep(int64_t timeout_ns) {
    bool wants_records = sideband.open && pc_threads_have_sideband();
    bool can_poll = wants_records && prepare_waking();
    if (pc_wake.woken)
        return;
    struct timespec timeout = pc_timespec(timeout_ns);
    struct pollfd sources[] = {{sideband.epoll_fd, POLLIN, 0}, {sideband.wake_fd, POLLIN, 0}};
    /* ppoll fails under a descriptor limit below 2. */
    if (can_poll && ppoll(sources, 2, &timeout, NULL) >= 0)
        return;
    if (wants_records)
        timeout = pc_timespec(PC_MIN(timeout_ns, UNPOLLED_SLEEP_MAX));
    sigset_t wake;
    sigemptyset(&wake);
    sigaddset(&wake, PC_WAKE_SIGNAL);
    sigtimedwait(&wake, NULL, &timeout);
}
