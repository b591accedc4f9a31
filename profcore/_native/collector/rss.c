#include "collector/rss.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "os/procfs.h"
#include "spool/spool.h"

#define PARTS 128
#define BUSY_INTERVAL (10 * PC_MILLISECOND)
#define IDLE_INTERVAL (2 * PC_SECOND)

static _Atomic int64_t written, highest, read_ns;

/* The highest size of getrusage is no use here: it begins at that of the process that forked. */
struct pc_rss pc_rss_read(void) {
    char status[PC_STATUS_SIZE];
    struct rusage usage = {0};
    pc_read_file("/proc/self/status", status, sizeof status);
    getrusage(RUSAGE_THREAD, &usage);
    return (struct pc_rss){(int64_t)pc_status_field(status, "\nVmRSS:", 10) * 1024,
                           (int64_t)pc_status_field(status, "\nVmHWM:", 10) * 1024,
                           usage.ru_minflt};
}

static void write_reading(int64_t time_ns, int64_t size) {
    struct pc_spooled_notice record = {time_ns, time_ns, PC_NOTICE_RSS, written = size};
    if (pc_spool_has_room())
        pc_spool_add(PC_RECORD_NOTICE, &record, sizeof record, NULL, 0);
}

void pc_rss_note(void) {
    struct pc_rss rss = pc_rss_read();
    int64_t now = pc_now(), since_ns = atomic_exchange(&read_ns, now), step = written / PARTS;
    bool is_new_high = rss.highest > atomic_exchange(&highest, rss.highest);
    if (!rss.size)
        return;
    if (written && is_new_high && rss.highest > PC_MAX(rss.size, written) + step)
        write_reading(since_ns + (now - since_ns) / 2, rss.highest);
    if (llabs(rss.size - written) > step)
        write_reading(now, rss.size);
}

void pc_rss_restart(void) {
    written = 0;
    pc_rss_note();
}

void pc_rss_follow(int64_t now, bool has_run) {
    if (now - read_ns >= (has_run ? BUSY_INTERVAL : IDLE_INTERVAL))
        pc_rss_note();
}
