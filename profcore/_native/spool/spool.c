#include "spool/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/table.h"
#include "os/descriptors.h"
#include "spool/control.h"

#define DROPPED_NOTICE_INTERVAL PC_SECOND
/* While the disk is full, this much waits in memory, so that a short window loses nothing. */
#define UNWRITTEN_MAX (4 * 1024 * 1024)

static struct spool {
    struct pc_owned_fd file;
    int64_t position, limit;
    struct pc_buffer frames, nodes, samples; /* the collector's own */
    bool full;
    int error; /* why it is full: an errno, or 0 at the limit */
    struct {
        int64_t count, first_ns, last_ns, noticed_ns;
    } dropped;                /* since the last notice of that */
    pthread_mutex_t lock;     /* guards `position` and the buffers below; never held in a write */
    struct pc_buffer added;   /* whole records */
    struct pc_buffer writing; /* only the collector changes it */
    struct pc_buffer copy;    /* the file's first bytes, while `copy_wanted` */
    bool copy_wanted;
} spool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static uint32_t crc_table[256];

__attribute__((constructor)) static void fill_crc_table(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? UINT32_C(0xedb88320) : 0);
        crc_table[byte] = crc;
    }
}

static uint32_t crc32(uint32_t crc, const uint8_t *bytes, size_t size) {
    crc = ~crc;
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ crc_table[(crc ^ bytes[i]) & 0xff];
    return ~crc;
}

bool pc_spool_reopen(void) {
    struct flock alive = {.l_type = F_WRLCK};
    pc_fd_own(&spool.file, pc_open(pc_own_spool_path(), O_RDWR | O_NOFOLLOW));
    if (spool.file.open)
        fcntl(spool.file.fd, F_OFD_SETLK, &alive);
    return spool.file.open;
}

bool pc_spool_open(void) {
    if (!pc_spool_reopen() && !pc_is_in_memory(pc_own_spool_path()))
        return false;
    pthread_mutex_lock(&spool.lock);
    spool.position = spool.file.open ? lseek(spool.file.fd, 0, SEEK_END) : PC_PAGE_SIZE;
    pc_buffer_clear(&spool.writing);
    pthread_mutex_unlock(&spool.lock);
    spool.full = false;
    return true;
}

void pc_spool_close(void) {
    pc_fd_close(&spool.file);
}

PC_RESET_AFTER_FORK(spool) {
    if (!pc_descriptors_are_private())
        pc_spool_close();
    spool = (struct spool){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void pc_spool_add(uint32_t kind, const void *head, size_t head_size, const void *tail,
                  size_t tail_size) {
    struct pc_record_header header = {PC_RECORD_MAGIC, kind, (uint32_t)(head_size + tail_size),
                                      crc32(crc32(kind, head, head_size), tail, tail_size)};
    pthread_mutex_lock(&spool.lock);
    /* Twice the samples' share, so that what names the kept samples is kept too. */
    if (spool.writing.size < 2 * UNWRITTEN_MAX &&
        pc_buffer_reserve(&spool.added, sizeof header + header.size)) {
        pc_buffer_add(&spool.added, &header, sizeof header);
        pc_buffer_add(&spool.added, head, head_size);
        pc_buffer_add(&spool.added, tail, tail_size);
    }
    pthread_mutex_unlock(&spool.lock);
}

static void publish_failure(int error) {
    struct pc_page *page = pc_own_page();
    if (!page->write_errno)
        PC_STORE(page->write_failed_ns, pc_now());
    PC_STORE(page->write_errno, error);
}

void pc_spool_sample(const struct pc_spooled_sample *sample) {
    if (!spool.full && pc_buffer_add(&spool.samples, sample, sizeof *sample))
        return;
    if (!spool.full)
        spool.error = ENOMEM;
    if (!spool.dropped.count++)
        spool.dropped.first_ns = sample->time_ns;
    spool.dropped.last_ns = PC_MAX(spool.dropped.last_ns, sample->time_ns);
}

/* The notice has the times of the samples, so that their loss is charged to the right windows. */
static void write_dropped_notice(bool at_once) {
    bool is_due =
        at_once || !spool.full || pc_now() - spool.dropped.noticed_ns > DROPPED_NOTICE_INTERVAL;
    if (!spool.dropped.count || !is_due)
        return;
    struct pc_spooled_notice record = {spool.dropped.first_ns, spool.dropped.last_ns,
                                       PC_NOTICE_DROPPED,
                                       spool.dropped.count << PC_ERRNO_BITS | spool.error};
    pc_spool_add(PC_RECORD_NOTICE, &record, sizeof record, NULL, 0);
    spool.dropped.count = 0;
    spool.dropped.noticed_ns = pc_now();
}

void pc_spool_node(const struct pc_spooled_node *node) {
    pc_buffer_add(&spool.nodes, node, sizeof *node);
}

void pc_spool_frame(const struct pc_spooled_frame *frame) {
    pc_buffer_add(&spool.frames, frame, sizeof *frame);
}

void pc_spool_notice(enum pc_notice notice, int64_t since_ns, int64_t value) {
    struct pc_spooled_notice record = {since_ns, pc_now(), notice, value};
    if (!spool.full)
        pc_spool_add(PC_RECORD_NOTICE, &record, sizeof record, NULL, 0);
}

bool pc_spool_has_room(void) {
    return !spool.full;
}

static void seal(enum pc_record_kind kind, struct pc_buffer *items) {
    if (items->size)
        pc_spool_add(kind, items->bytes, items->size, NULL, 0);
    items->size = 0;
}

/* All or nothing: a retry writes the same bytes to the same place. */
static bool write_all(void) {
    if (!pc_fd_is_ours(&spool.file) && !pc_spool_reopen())
        return false;
    for (size_t done = 0; done < spool.writing.size;) {
        ssize_t step = pwrite(spool.file.fd, spool.writing.bytes + done, spool.writing.size - done,
                              spool.position + (off_t)done);
        if (step <= 0)
            return false;
        done += (size_t)step;
    }
    return true;
}

static void extend_copy(void) {
    pthread_mutex_lock(&spool.lock);
    size_t have = spool.copy.size, missing = (size_t)spool.position - have;
    if (spool.copy_wanted && pc_fd_is_ours(&spool.file) &&
        pc_buffer_reserve(&spool.copy, missing)) {
        ssize_t got = pread(spool.file.fd, spool.copy.bytes + have, missing, (off_t)have);
        spool.copy.size += (size_t)PC_MAX(got, 0);
    }
    pthread_mutex_unlock(&spool.lock);
}

void pc_spool_write(int64_t limit, bool flush) {
    if (limit)
        spool.limit = limit;
    write_dropped_notice(flush);
    seal(PC_RECORD_FRAMES, &spool.frames);
    seal(PC_RECORD_NODES, &spool.nodes);
    seal(PC_RECORD_SAMPLES, &spool.samples);

    pthread_mutex_lock(&spool.lock);
    if (pc_buffer_add(&spool.writing, spool.added.bytes, spool.added.size))
        spool.added.size = 0;
    pthread_mutex_unlock(&spool.lock);

    if (spool.writing.size && !write_all()) {
        publish_failure(spool.error = errno);
    } else {
        pthread_mutex_lock(&spool.lock);
        spool.position += (int64_t)spool.writing.size;
        spool.writing.size = 0;
        pthread_mutex_unlock(&spool.lock);
        PC_STORE(pc_own_page()->written_ns, pc_now());
        PC_STORE(pc_own_page()->write_errno, 0);
    }
    extend_copy();
    bool past_limit = spool.limit && spool.position > spool.limit;
    if (past_limit)
        spool.error = 0;
    spool.full = past_limit || spool.writing.size > UNWRITTEN_MAX;
}

size_t pc_spool_unwritten(char *out, size_t capacity, int64_t *position) {
    pthread_mutex_lock(&spool.lock);
    size_t size = spool.writing.size;
    if (size && size <= capacity)
        memcpy(out, spool.writing.bytes, size);
    *position = spool.position;
    pthread_mutex_unlock(&spool.lock);
    return size;
}

void pc_spool_want_copy(bool wanted) {
    pthread_mutex_lock(&spool.lock);
    spool.copy_wanted = wanted;
    pc_buffer_clear(&spool.copy);
    pthread_mutex_unlock(&spool.lock);
}

size_t pc_spool_copy(char *out, size_t capacity) {
    pthread_mutex_lock(&spool.lock);
    size_t size = spool.copy.size;
    if (size && size <= capacity)
        memcpy(out, spool.copy.bytes, size);
    pthread_mutex_unlock(&spool.lock);
    return size;
}
