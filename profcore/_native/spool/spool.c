#include "spool/spool.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "spool/control.h"

/* While the disk is full, this much waits in memory, so that a short want of room loses nothing. */
#define UNWRITTEN_MAX (4 * 1024 * 1024)
#define USUAL_WRITE_MAX (256 * 1024)
#define RETRY_INTERVAL (250 * PC_MILLISECOND)
#define OLD_AGE (20 * PC_SECOND)
#define TINY_SIZE (32 * 1024)
#define NO_LIMIT INT64_MAX

static struct spool {
    struct pc_buffer samples, blocks, frees;
    struct pc_buffer unwritten; /* sealed records, perhaps of several segments */
    int64_t limit;
    int64_t opened_ns, reach_ns;       /* see the control page */
    int64_t repeated_size, added_size; /* of the segment that is being filled */
    int error;                         /* of the last write that failed */
    struct {
        int64_t count, since_ns, until_ns;
        int error;
    } dropped;                     /* since the last notice of that reached the disk */
    _Atomic size_t unwritten_size; /* as of the last write */
    pthread_mutex_t lock;
    struct pc_buffer added; /* by any thread, under the lock */
} spool = {.lock = PTHREAD_MUTEX_INITIALIZER};

PC_RESET_AFTER_FORK(spool) {
    spool = (struct spool){.lock = PTHREAD_MUTEX_INITIALIZER};
}

static bool add(uint32_t kind, const void *head, size_t head_size, const void *tail,
                size_t tail_size) {
    pthread_mutex_lock(&spool.lock);
    /* Twice the samples' share, so that what names the kept samples is kept too. */
    bool is_added = spool.unwritten_size + spool.added.size < 2 * UNWRITTEN_MAX &&
                    pc_record_append(&spool.added, kind, head, head_size, tail, tail_size);
    pthread_mutex_unlock(&spool.lock);
    return is_added;
}

void pc_spool_add(uint32_t kind, const void *head, size_t head_size, const void *tail,
                  size_t tail_size) {
    add(kind, head, head_size, tail, tail_size);
}

void pc_spool_add_standing(uint64_t key, uint32_t kind, const void *head, size_t head_size,
                           const void *tail, size_t tail_size) {
    bool is_added = pc_spool_has_room() && add(kind, head, head_size, tail, tail_size);
    pc_stand((struct pc_standing_key){kind, key}, is_added, kind, head, head_size, tail, tail_size);
}

bool pc_spool_has_room(void) {
    return spool.unwritten_size <= UNWRITTEN_MAX;
}

static void drop(int64_t time_ns) {
    if (!spool.dropped.count++) {
        spool.dropped.since_ns = time_ns;
        spool.dropped.error = pc_spool_has_room() ? ENOMEM : spool.error;
    }
    spool.dropped.until_ns = PC_MAX(spool.dropped.until_ns, time_ns);
}

void pc_spool_sample(const struct pc_spooled_sample *sample) {
    spool.reach_ns = PC_MAX(spool.reach_ns, spool.opened_ns - (sample->time_ns - sample->amount));
    if (!pc_spool_has_room() || !pc_buffer_add(&spool.samples, sample, sizeof *sample))
        drop(sample->time_ns);
}

void pc_spool_block(const struct pc_spooled_block *block) {
    spool.reach_ns = PC_MAX(spool.reach_ns, spool.opened_ns - block->time_ns);
    if (!pc_spool_has_room() || !pc_buffer_add(&spool.blocks, block, sizeof *block))
        drop(block->time_ns);
}

bool pc_spool_free(const struct pc_spooled_free *free) {
    spool.reach_ns = PC_MAX(spool.reach_ns, spool.opened_ns - free->time_ns);
    return pc_buffer_add(&spool.frees, free, sizeof *free);
}

void pc_spool_notice(enum pc_notice notice, int64_t since_ns, int64_t value) {
    struct pc_spooled_notice record = {since_ns, pc_now(), notice, value};
    if (pc_spool_has_room())
        pc_spool_add(PC_RECORD_NOTICE, &record, sizeof record, NULL, 0);
}

static void queue(uint32_t kind, const void *payload, size_t size) {
    size_t offset = spool.unwritten.size;
    pc_record_append(&spool.unwritten, kind, payload, size, NULL, 0);
    pc_records_seal(&spool.unwritten, offset);
}

static void queue_rows(uint32_t kind, struct pc_buffer *rows) {
    if (rows->size)
        queue(kind, rows->bytes, rows->size);
    rows->size = 0;
}

/* Moves all that was added into the queue of unwritten records. With `copy`, leaves there what
 * other threads added too, but for notices: those are counts. */
static void gather(struct pc_buffer *copy) {
    struct pc_buffer *records = &spool.unwritten;
    size_t start = records->size;
    pthread_mutex_lock(&spool.lock);
    if (pc_buffer_add(records, spool.added.bytes, spool.added.size))
        spool.added.size = 0;
    if (!spool.added.size && spool.added.capacity > USUAL_WRITE_MAX)
        pc_buffer_clear(&spool.added);
    pthread_mutex_unlock(&spool.lock);
    for (size_t at = start; copy && at < records->size; at += pc_record_size(records->bytes + at))
        if (pc_record_at(records->bytes + at).kind != PC_RECORD_NOTICE)
            pc_buffer_add(copy, records->bytes + at, pc_record_size(records->bytes + at));
    pc_definitions_take(records);
    pc_records_seal(records, start);
    if (pc_spool_has_room())
        pc_standing_take(records, false);
    queue_rows(PC_RECORD_SAMPLES, &spool.samples);
    queue_rows(PC_RECORD_BLOCKS, &spool.blocks);
    queue_rows(PC_RECORD_FREES, &spool.frees);
    spool.added_size += (int64_t)(records->size - start);
}

static void queue_opening(struct pc_buffer overlap) {
    struct pc_buffer *records = &spool.unwritten;
    size_t start = records->size;
    struct pc_spooled_opening opening = {.time_ns = spool.opened_ns,
                                         .time_of_day_ns = pc_read_clock(CLOCK_REALTIME)};
    bool opens = pc_record_append(records, PC_RECORD_OPENING, &opening, sizeof opening, NULL, 0);
    pc_buffer_add(records, overlap.bytes, overlap.size);
    pc_definitions_sweep();
    pc_definitions_take(records);
    size_t sealed_from = records->size;
    pc_standing_take(records, true);
    opening.repeated_size = spool.repeated_size = (int64_t)(records->size - start);
    if (opens)
        memcpy(records->bytes + start + sizeof(struct pc_record_header), &opening, sizeof opening);
    pc_records_seal(&(struct pc_buffer){.bytes = records->bytes, .size = sealed_from}, start);
    spool.added_size = 0;
}

void pc_spool_rotate(void) {
    struct pc_buffer overlap = {0};
    gather(&overlap);
    spool.opened_ns = pc_now();
    queue(PC_RECORD_CLOSING, &spool.opened_ns, sizeof spool.opened_ns);
    queue_opening(overlap);
    pc_buffer_clear(&overlap);
}

bool pc_spool_open(void) {
    bool is_new;
    if (!pc_segments_open(&is_new))
        return false;
    if (!is_new && spool.opened_ns) {
        pc_spool_rotate();
        return true;
    }
    pc_buffer_clear(&spool.unwritten);
    spool.unwritten_size = spool.dropped.count = spool.reach_ns = 0;
    spool.limit = NO_LIMIT;
    spool.opened_ns = pc_now();
    queue_opening((struct pc_buffer){0});
    return true;
}

bool pc_spool_reopen(void) {
    return pc_segments_open(&(bool){0});
}

void pc_spool_close(void) {
    pc_segments_close();
}

/* Whether nothing is left. */
static bool write_queue(void) {
    struct pc_buffer *records = &spool.unwritten;
    size_t done = records->size ? pc_segments_write(records->bytes, records->size, spool.limit) : 0;
    spool.unwritten_size = records->size -= done;
    if (records->size) {
        spool.error = errno;
        if (done)
            memmove(records->bytes, records->bytes + done, records->size);
    } else if (records->capacity > USUAL_WRITE_MAX) {
        pc_buffer_clear(records);
    }
    return !records->size;
}

static int64_t dropped_value(void) {
    return spool.dropped.count ? spool.dropped.count << PC_ERRNO_BITS | spool.dropped.error : 0;
}

/* The notice has the times of the samples, so that their loss is charged to the right windows. If
 * it has to be written again, the one with the higher count holds. */
static bool write_dropped(void) {
    if (!spool.dropped.count)
        return true;
    struct pc_spooled_notice notice = {spool.dropped.since_ns, spool.dropped.until_ns,
                                       PC_NOTICE_DROPPED, dropped_value()};
    queue(PC_RECORD_NOTICE, &notice, sizeof notice);
    if (!spool.unwritten.size || !write_queue())
        return false;
    spool.dropped.count = 0;
    return true;
}

static bool evict(void) {
    if (!pc_segments_choose_evicted(spool.limit))
        return true;
    pc_standing_take(&spool.unwritten, false);
    if (!write_queue())
        return false;
    pc_segments_evict();
    return true;
}

void pc_spool_write(int64_t limit) {
    struct pc_page *page = pc_own_page();
    if (limit)
        spool.limit = limit;
    PC_STORE(page->reach_ns, spool.reach_ns);
    gather(NULL);
    bool is_written = write_queue() && write_dropped() && evict();
    if (spool.dropped.count) {
        PC_STORE(page->dropped_since_ns, spool.dropped.since_ns);
        PC_STORE(page->dropped_until_ns, spool.dropped.until_ns);
    }
    PC_STORE(page->dropped, dropped_value());
    if (is_written)
        PC_STORE(page->written_ns, pc_now());
    else if (!page->write_errno)
        PC_STORE(page->write_failed_ns, pc_now());
    PC_STORE(page->write_errno, is_written ? 0 : spool.error);
}

/* A segment is at least twice what it repeats, so that repeating never takes most of the work. */
static bool is_tiny(void) {
    return spool.added_size < PC_MAX(TINY_SIZE, spool.repeated_size);
}

bool pc_spool_is_due(void) {
    return pc_spool_has_room() && !is_tiny() &&
           (pc_now() - spool.opened_ns >= OLD_AGE ||
            spool.added_size >= pc_segment_size(spool.limit));
}

int64_t pc_spool_patience_ns(void) {
    if (spool.unwritten.size)
        return RETRY_INTERVAL;
    return is_tiny() ? INT64_MAX : PC_MAX(spool.opened_ns + OLD_AGE - pc_now(), PC_MILLISECOND);
}
