#include "collector/resident.h"

#include "base/fork_reset.h"
#include "base/table.h"
#include "capture/stacks.h"
#include "collector/rss.h"
#include "stacks/intern.h"

/* Faults that are not sampled yet make the two counts differ by about this much. */
#define SLACK (1024 * 1024)
#define PATIENCE (250 * PC_MILLISECOND)

struct row {
    struct pc_spooled_block block;
    int64_t rise, cpu_ns; /* the first is beyond its faults */
};

static struct resident {
    bool is_on;
    struct pc_rss last;
    int64_t highest; /* at the last sample */
    int64_t read_ns, grown_ns, unexplained, unexplained_ns, slack;
    int64_t faults,
        unsampled_faults;  /* of the process; and those since its threads' last samples */
    uint64_t ring_touched; /* that has been taken off */
    struct pc_buffer rows;
} resident;

#define EACH_ROW(name)                                                                             \
    for (struct row *name = (struct row *)resident.rows.bytes;                                     \
         name && (uint8_t *)name < resident.rows.bytes + resident.rows.size; name++)

static struct rusage process_usage(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return usage;
}

void pc_resident_restart(void) {
    struct rusage usage = process_usage();
    pc_buffer_clear(&resident.rows);
    resident = (struct resident){.last = pc_rss_read(),
                                 .highest = usage.ru_maxrss * 1024,
                                 .read_ns = pc_now(),
                                 .faults = usage.ru_minflt,
                                 .ring_touched = pc_captures.touched};
}

void pc_resident_begin_pass(struct pc_settings settings) {
    if (!(resident.is_on = settings.memory_interval))
        return;
    struct pc_rss rss = pc_rss_read(), last = resident.last;
    int64_t top = PC_MAX(rss.size, rss.highest > last.highest ? rss.highest : 0), now = pc_now();
    int64_t own = rss.faults - last.faults, faults = process_usage().ru_minflt;
    int64_t growth = rss.size && last.size ? top - last.size - own * sysconf(_SC_PAGESIZE) : 0;
    resident.slack = PC_MAX(SLACK, 2 * settings.memory_interval);
    if (resident.unexplained <= resident.slack) {
        resident.unexplained_ns = resident.read_ns + (now - resident.read_ns) / 2;
        resident.unsampled_faults = 0;
    }
    if (growth > 0) {
        resident.unexplained += growth;
        resident.grown_ns = now;
    }
    resident.unsampled_faults += faults - resident.faults - own;
    resident.faults = faults;
    resident.last = rss;
    resident.read_ns = now;
}

void pc_resident_add(const struct pc_spooled_sample *sample, int tid, int64_t counted,
                     struct pc_growth growth) {
    if (!resident.is_on || !(counted || growth.faults))
        return;
    int64_t rise = growth.highest_rss - resident.highest - counted;
    resident.highest = PC_MAX(resident.highest, growth.highest_rss);
    struct row row = {{.time_ns = sample->time_ns,
                       .weight = counted,
                       .task = sample->task,
                       .node = sample->node,
                       .thread = sample->thread,
                       .tid = (uint32_t)tid,
                       .kind = PC_BLOCK_TOUCHED},
                      rise > SLACK ? rise : 0,
                      growth.cpu_ns};
    pc_buffer_add(&resident.rows, &row, sizeof row);
    resident.unexplained -= counted;
    resident.unsampled_faults = PC_MAX(0, resident.unsampled_faults - growth.faults);
}

/* A sample of faults has spent its time on those, unless no other is there. */
static void share_out(int64_t rest) {
    int64_t rises = 0, ticks_ns = 0, all_ns = 0;
    EACH_ROW(row) {
        rises += row->rise;
        ticks_ns += row->block.weight ? 0 : row->cpu_ns;
        all_ns += row->cpu_ns;
    }
    bool by_rise = rises >= rest / 4;
    int64_t whole = by_rise ? rises : ticks_ns ? ticks_ns : all_ns;
    EACH_ROW(row) {
        int64_t part = by_rise ? row->rise : ticks_ns && row->block.weight ? 0 : row->cpu_ns;
        int64_t share = whole ? (int64_t)((__int128)rest * part / whole) : 0;
        row->block.weight += share;
        resident.unexplained -= share;
    }
}

/* The program's threads have made the ring's pages resident, but those are profcore's. */
static void take_off_ring(void) {
    int64_t whole = 0, own = (int64_t)(pc_captures.touched - resident.ring_touched);
    EACH_ROW(row) {
        whole += row->block.weight;
    }
    if (!(own = PC_MIN(own, whole)))
        return;
    EACH_ROW(row) {
        row->block.weight -= (int64_t)((__int128)own * row->block.weight / whole);
    }
    resident.ring_touched += (uint64_t)own;
}

void pc_resident_end_pass(void) {
    if (!resident.is_on)
        return;
    /* A long system call has its sample only as it returns, and its pages wait for that. */
    int64_t rest = resident.unexplained - resident.unsampled_faults * sysconf(_SC_PAGESIZE);
    if (rest > resident.slack)
        share_out(rest);
    take_off_ring();
    EACH_ROW(row) {
        if (row->block.weight && row->block.node)
            pc_spool_block(&row->block);
    }
    resident.rows.size = 0;
    resident.unexplained = PC_MAX(resident.unexplained, -resident.slack);
    if (resident.read_ns - resident.grown_ns > PATIENCE)
        pc_resident_settle();
}

void pc_resident_settle(void) {
    if (!resident.is_on || resident.unexplained <= resident.slack)
        return;
    pc_spool_block(
        &(struct pc_spooled_block){.time_ns = resident.unexplained_ns,
                                   .weight = resident.unexplained,
                                   .node = pc_stack_node(0, pc_note_frame(PC_NOTE_NOT_SAMPLED, 0)),
                                   .tid = (uint32_t)getpid(),
                                   .kind = PC_BLOCK_TOUCHED});
    resident.unexplained = 0;
}

PC_RESET_AFTER_FORK(resident) {
    resident = (struct resident){0};
}
