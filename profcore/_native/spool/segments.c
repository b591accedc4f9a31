#include "spool/segments.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "os/descriptors.h"
#include "spool/control.h"
#include "spool/standing.h"

#define LEAST_FREE (1024 * 1024)
#define LARGEST_SEGMENT (4 * 1024 * 1024)
#define SMALLEST_SEGMENT (64 * 1024)
#define SEGMENTS_IN_LIMIT 8
#define EVICTIONS_MAX 64
#define RECOUNT_INTERVAL_PER_FILE (2 * PC_MILLISECOND)
#define STEM_MAX 64

struct file {
    int64_t size;
    struct pc_spooled_eviction content; /* what is lost with it */
};

static struct segments {
    char stem[STEM_MAX]; /* NAME.spool */
    struct pc_owned_fd directory, control, descriptor;
    struct file present;       /* with the number 0 before the first */
    struct pc_buffer finished; /* struct file, oldest first; the reader may have deleted any */
    size_t chosen;             /* this many of them are to be evicted */
    int64_t finished_size, others_size, recounted_ns;
    bool is_torn; /* a write has failed, perhaps halfway: the same bytes must go there again */
    struct pc_spooled_eviction evictions[EVICTIONS_MAX];
    size_t eviction_count;
} segments;

#define FINISHED ((struct file *)segments.finished.bytes)
#define FINISHED_COUNT (segments.finished.size / sizeof(struct file))

static const char *name_of(int64_t number) {
    static char name[NAME_MAX];
    snprintf(name, sizeof name, "%s.%lld", segments.stem, (long long)number);
    return name;
}

static int open_in_directory(const char *name, int flags) {
    return pc_fd_move_high(
        openat(pc_spool_directory(), name, flags | O_NOFOLLOW | O_CLOEXEC, 0600));
}

int pc_spool_directory(void) {
    if (!pc_fd_is_ours(&segments.directory)) {
        char path[PATH_MAX];
        const char *spool = pc_own_spool_path();
        snprintf(path, sizeof path, "%.*s", (int)(strrchr(spool, '/') - spool), spool);
        pc_fd_own(&segments.directory, pc_open(path, O_RDONLY | O_DIRECTORY));
    }
    return segments.directory.open ? segments.directory.fd : -1;
}

static bool hold_lock(void) {
    if (pc_fd_is_ours(&segments.control))
        return true;
    pc_fd_own(&segments.control, open_in_directory(segments.stem, O_RDWR));
    if (segments.control.open)
        fcntl(segments.control.fd, F_OFD_SETLK,
              &(struct flock){.l_type = F_WRLCK, .l_start = PC_LOCK_COLLECTING, .l_len = 1});
    return segments.control.open;
}

bool pc_segments_open(bool *is_new) {
    const char *stem = strrchr(pc_own_spool_path(), '/') + 1;
    if ((*is_new = strcmp(stem, segments.stem))) {
        pc_buffer_clear(&segments.finished);
        segments = (struct segments){0};
        snprintf(segments.stem, sizeof segments.stem, "%s", stem);
    }
    if (pc_spool_directory() >= 0 && hold_lock())
        return true;
    int error = errno;
    pc_segments_close();
    errno = error;
    return false;
}

void pc_segments_close(void) {
    pc_fd_close(&segments.descriptor);
    pc_fd_close(&segments.control);
    pc_fd_close(&segments.directory);
}

PC_RESET_AFTER_FORK(segments) {
    if (!pc_descriptors_are_private())
        pc_segments_close();
    segments = (struct segments){0};
}

/* Forgets the files that the reader has deleted. */
static void recount(bool at_once) {
    int64_t now = pc_now();
    size_t count = FINISHED_COUNT, kept = segments.chosen;
    if (!at_once && now - segments.recounted_ns < (int64_t)count * RECOUNT_INTERVAL_PER_FILE)
        return;
    segments.recounted_ns = now;
    for (size_t i = kept; i < count; i++) {
        const char *name = name_of(FINISHED[i].content.segment);
        if (faccessat(pc_spool_directory(), name, F_OK, 0) && errno == ENOENT)
            segments.finished_size -= FINISHED[i].size;
        else
            FINISHED[kept++] = FINISHED[i];
    }
    segments.finished.size = kept * sizeof *FINISHED;
}

static int64_t own_size(void) {
    return segments.finished_size + segments.present.size;
}

static int64_t free_size(void) {
    struct statfs status;
    /* A file system without a size, such as ramfs, has no blocks. */
    if (fstatfs(pc_spool_directory(), &status) || !status.f_blocks)
        return INT64_MAX / 2;
    return (int64_t)PC_MIN((double)status.f_bavail * (double)status.f_frsize,
                           (double)(INT64_MAX / 2));
}

int64_t pc_disk_room(void) {
    int64_t available = free_size();
    int64_t spare = available - segments.others_size;
    if (spare - own_size() < 4 * LARGEST_SEGMENT)
        recount(false);
    return PC_MAX(0, PC_MIN(available - LEAST_FREE, (spare - own_size()) / 2));
}

void pc_disk_count_others(int64_t size) {
    segments.others_size = size;
}

int64_t pc_segment_size(int64_t limit) {
    int64_t most = PC_MIN(limit, (free_size() + own_size()) / 2);
    return PC_MAX(SMALLEST_SEGMENT, PC_MIN(LARGEST_SEGMENT, most / SEGMENTS_IN_LIMIT));
}

static bool begin_file(void) {
    int64_t number = segments.present.content.segment + 1;
    if (!pc_buffer_reserve(&segments.finished, sizeof(struct file)))
        return false;
    int fd = open_in_directory(name_of(number), O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0)
        return false;
    fchmod(fd, 0644); /* The directory is private, and the reader may be another user. */
    recount(false);
    if (number > 1)
        pc_buffer_add(&segments.finished, &segments.present, sizeof(struct file));
    segments.finished_size += segments.present.size;
    segments.present = (struct file){.content.segment = number};
    pc_fd_close(&segments.descriptor);
    pc_fd_own(&segments.descriptor, fd);
    return true;
}

static void join(struct pc_spooled_eviction *sum, struct pc_spooled_eviction other) {
    if (other.count) {
        sum->since_ns = sum->count ? PC_MIN(sum->since_ns, other.since_ns) : other.since_ns;
        sum->until_ns = PC_MAX(sum->until_ns, other.until_ns);
    }
    sum->count += other.count;
    sum->segment = PC_MAX(sum->segment, other.segment);
}

static void count_samples(const uint8_t *records, size_t size) {
    for (const uint8_t *end = records + size, *next; records < end; records = next) {
        next = records + pc_record_size(records);
        if (pc_record_at(records).kind != PC_RECORD_SAMPLES)
            continue;
        struct pc_spooled_sample sample;
        for (records += sizeof(struct pc_record_header); records < next; records += sizeof sample) {
            memcpy(&sample, records, sizeof sample);
            struct pc_spooled_eviction one = {sample.time_ns - sample.amount, sample.time_ns,
                                              sample.node != 0, 0};
            join(&segments.present.content, one);
        }
    }
}

static bool append(const uint8_t *records, size_t size) {
    struct file *file = &segments.present;
    if (!pc_fd_is_ours(&segments.descriptor))
        pc_fd_own(&segments.descriptor,
                  open_in_directory(name_of(file->content.segment), O_WRONLY));
    segments.is_torn = true;
    for (size_t done = 0; done < size;) {
        ssize_t step = segments.descriptor.open ? pwrite(segments.descriptor.fd, records + done,
                                                         size - done, file->size + (off_t)done)
                                                : -1;
        if (step <= 0)
            return false;
        done += (size_t)step;
    }
    segments.is_torn = false;
    file->size += (int64_t)size;
    count_samples(records, size);
    PC_STORE(pc_own_page()->segment, file->content.segment);
    return true;
}

/* The size of the whole records that fit into `room`, up to the next segment's. */
static size_t fitting(const uint8_t *records, size_t size, size_t room) {
    size_t end = 0;
    while (end < size && end + pc_record_size(records + end) <= room &&
           (!end || pc_record_at(records + end).kind != PC_RECORD_OPENING))
        end += pc_record_size(records + end);
    return end;
}

static size_t write_piece(const uint8_t *records, size_t size, int64_t limit) {
    struct pc_spooled_opening opening = {0};
    bool opens = pc_record_at(records).kind == PC_RECORD_OPENING;
    if (opens)
        memcpy(&opening, records + sizeof(struct pc_record_header), sizeof opening);
    size = fitting(records, size, (size_t)pc_disk_room());
    /* A segment shows only once it has all that it repeats. */
    if (!size || size < (size_t)opening.repeated_size) {
        errno = ENOSPC;
        return 0;
    }
    if (opens && !segments.is_torn && !begin_file() &&
        (!segments.present.size || segments.present.size >= limit))
        return 0;
    return append(records, size) ? size : 0;
}

size_t pc_segments_write(const uint8_t *records, size_t size, int64_t limit) {
    size_t done = 0;
    hold_lock(); /* In a shared table, the program may have closed it. */
    for (size_t step = 1; step && done < size; done += step)
        step = write_piece(records + done, size - done, limit);
    return done;
}

/* When the list is full, the two neighbours with the fewest samples become one. */
static void count_eviction(struct pc_spooled_eviction eviction) {
    struct pc_spooled_eviction *all = segments.evictions, *least = all;
    if (segments.eviction_count == EVICTIONS_MAX) {
        for (struct pc_spooled_eviction *pair = all; pair + 1 < all + EVICTIONS_MAX; pair++)
            if (pair[0].count + pair[1].count < least[0].count + least[1].count)
                least = pair;
        join(least, least[1]);
        memmove(least + 1, least + 2, (size_t)(all + EVICTIONS_MAX - least - 2) * sizeof *all);
        segments.eviction_count--;
    }
    all[segments.eviction_count++] = eviction;
}

bool pc_segments_choose_evicted(int64_t limit) {
    if (segments.chosen || own_size() <= limit)
        return segments.chosen;
    recount(true);
    for (int64_t left = own_size(); left > limit && segments.chosen < FINISHED_COUNT;) {
        const struct file *file = &FINISHED[segments.chosen++];
        left -= file->size;
        count_eviction(file->content);
    }
    if (segments.chosen)
        pc_stand((struct pc_standing_key){PC_RECORD_EVICTIONS, 0}, false, PC_RECORD_EVICTIONS,
                 segments.evictions, segments.eviction_count * sizeof *segments.evictions, NULL, 0);
    return segments.chosen;
}

void pc_segments_evict(void) {
    for (size_t i = 0; i < segments.chosen; i++) {
        unlinkat(pc_spool_directory(), name_of(FINISHED[i].content.segment), 0);
        segments.finished_size -= FINISHED[i].size;
    }
    segments.finished.size -= segments.chosen * sizeof *FINISHED;
    memmove(FINISHED, FINISHED + segments.chosen, segments.finished.size);
    segments.chosen = 0;
}

void pc_segments_discard(void) {
    segments.chosen = FINISHED_COUNT;
    if (segments.chosen)
        pc_segments_evict();
}
