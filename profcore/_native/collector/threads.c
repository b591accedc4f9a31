#include "collector/threads.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/table.h"
#include "capture/resume.h"
#include "collector/looks.h"
#include "collector/sideband.h"
#include "collector/signals.h"
#include "collector/timers.h"
#include "collector/wall.h"
#include "collector/workers.h"
#include "cpython/interpreter.h"
#include "os/descriptors.h"
#include "os/procfs.h"
#include "os/seccomp.h"
#include "os/signal_masks.h"

#define TASKS "/proc/self/task"
#define AUDIT_INTERVAL (20 * PC_MILLISECOND)
#define AUDIT_INTERVAL_PER_THREAD (500 * PC_MICROSECOND)
#define POLL_INTERVAL (8 * PC_MILLISECOND)
#define POLL_INTERVAL_PER_THREAD (100 * PC_MICROSECOND)
#define SHORTEST_TICK PC_MILLISECOND
#define THREAD_START_CPU (100 * PC_MICROSECOND)
#define SLOWEST_TICK (10 * PC_MILLISECOND)
#define NOTICE_INTERVAL (100 * PC_MILLISECOND)
/* Whoever reads a window may not look back this far for the sample before it. */
#define FAR_APART (50 * PC_MILLISECOND)

struct pc_thread pc_threads[PC_THREADS_MAX];
static _Atomic int without_sideband;
static _Atomic bool some_mask_changed;

static struct threads {
    int signal, collector_tid, living;
    bool started, has_proc;
    int64_t period_ns, audited_ns, scanned_ns, noticed_ns;
    int64_t threads_cpu_ns; /* of all threads that were ever found */
    int64_t other_cpu_ns;   /* the most that the process was seen to have used beyond that */
    struct pc_table slots;  /* tid -> slot, counted from 1; the slot may have a new owner */
} threads;
static uint32_t last_serial;

void pc_thread_write_sample(struct pc_thread *thread, const struct pc_spooled_sample *sample) {
    thread->clock.is_owed |=
        sample->time_ns - thread->clock.time_ns > FAR_APART && thread->clock.time_ns;
    thread->clock.time_ns = PC_MAX(thread->clock.time_ns, sample->time_ns);
    if (thread->clock.is_owed && pc_spool_has_room())
        pc_spool_sample(&(struct pc_spooled_sample){.time_ns = thread->clock.time_ns,
                                                    .cpu_ns = thread->clock.cpu_ns,
                                                    .amount = thread->clock.step_ns,
                                                    .thread = thread->serial,
                                                    .kind = PC_SAMPLE_CLOCK});
    thread->clock.is_owed = !pc_spool_has_room();
    thread->clock.cpu_ns = PC_MAX(thread->clock.cpu_ns, sample->cpu_ns);
    bool in_kernel = pc_is_kernel_tick(sample->kind);
    thread->clock.step_ns = in_kernel ? 0 : sample->amount / (1 + sample->lost + sample->throttled);
    pc_spool_sample(sample);
}

static void checkpoint(struct pc_thread *thread, enum pc_sample_kind kind, int64_t time_ns,
                       int64_t cpu_ns) {
    pc_thread_write_sample(thread, &(struct pc_spooled_sample){.time_ns = time_ns,
                                                               .cpu_ns = cpu_ns,
                                                               .detail = kind == PC_SAMPLE_MISSED &&
                                                                         thread->mask.was_blocked,
                                                               .thread = thread->serial,
                                                               .kind = kind});
}

static void count_cpu(struct pc_thread *thread, int64_t cpu_ns) {
    if (cpu_ns > thread->counted_cpu_ns) {
        threads.threads_cpu_ns += cpu_ns - thread->counted_cpu_ns;
        thread->counted_cpu_ns = cpu_ns;
    }
}

static void write_name(const struct pc_thread *thread, const char *name) {
    struct pc_spooled_thread record = {thread->serial, (uint32_t)thread->tid, thread->found_ns};
    pc_spool_add_standing(thread->serial, PC_RECORD_THREAD, &record, sizeof record, name,
                          strcspn(name, "\n"));
}

void pc_thread_write_name(struct pc_thread *thread) {
    char name[64];
    if (pc_read_task_file(thread->tid, "comm", name, sizeof name))
        write_name(thread, name);
}

bool pc_thread_is_running(const struct pc_thread *thread, int64_t cpu_ns) {
    char text[128];
    if (pc_thread_cpu(thread->tid) > cpu_ns)
        return true;
    const char *name_end =
        pc_read_task_file(thread->tid, "stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    return name_end && !strncmp(name_end, ") R", 3);
}

/* musl starts a thread with all signals blocked but its own three, as a program may block them
 * too. So that mask passes only for a new thread that has hardly run and never slept. */
static bool is_being_started_by_musl(const struct pc_thread *thread, const char *status) {
    uint64_t unblocked = 7 * PC_LIBC_SIGNAL_BIT | PC_SIGNAL_BIT(SIGKILL) | PC_SIGNAL_BIT(SIGSTOP);
    return threads.started && pc_status_field(status, "\nSigBlk:", 16) == ~unblocked &&
           !pc_status_field(status, "\nvoluntary_ctxt_switches:", 10) &&
           pc_thread_cpu(thread->tid) < THREAD_START_CPU;
}

/* A thread that blocks our signal gets no timer: a pending signal would later break its ppoll or
 * sigwait. If /proc cannot show the thread's own mask just now, it stays as it is. */
static void arm_unless_blocked(struct pc_thread *thread, const char *status, bool must_decide) {
    enum pc_mask mask =
        threads.signal ? pc_mask_of(thread->tid, status, threads.signal) : PC_MASK_OPEN;
    if (mask == PC_MASK_BLOCKS &&
        (pc_is_resuming(thread->tid) || is_being_started_by_musl(thread, status)))
        mask = PC_MASK_MOMENTARY;
    thread->mask.unsure = mask == PC_MASK_MOMENTARY || (mask == PC_MASK_WAKING && must_decide);
    thread->slot->may_call = pc_seccomp_same_filters(status);
    /* A running thread may be just leaving a call with a temporary mask. Its mask is surely its own
     * if it looks open twice, with no sleep in between. */
    uint64_t sleeps = 1 + pc_status_field(status, "\nvoluntary_ctxt_switches:", 10);
    bool confirmed = must_decide || sleeps == thread->mask.sleeps_when_open;
    thread->mask.sleeps_when_open = mask == PC_MASK_WAKING ? sleeps : 0;
    bool unknown = mask == PC_MASK_HIDDEN || (mask == PC_MASK_WAKING && !confirmed);
    bool wanted = unknown ? thread->timers.armed : mask != PC_MASK_BLOCKS;
    thread->mask.was_blocked |= !wanted;
    if (wanted && !thread->timers.armed) {
        pc_timers_arm(thread);
    } else if (!wanted && thread->timers.armed) {
        pc_timers_disarm(thread);
        pc_signal_discard_pending(threads.signal);
    }
}

struct pc_thread *pc_thread_find(int tid) {
    uint32_t slot = pc_table_get(&threads.slots, (uint64_t)tid, 0);
    struct pc_thread *thread = slot ? &pc_threads[slot - 1] : NULL;
    return thread && thread->tid == tid ? thread : NULL;
}

static struct pc_thread *take_slot(int tid) {
    if (threads.slots.count > 4 * PC_THREADS_MAX) {
        pc_table_clear(&threads.slots);
        for (int slot = 0; slot < pc_slot_count; slot++)
            pc_table_put(&threads.slots, (uint64_t)pc_threads[slot].tid, 0, (uint32_t)slot + 1);
    }
    int slot = 0;
    while (slot < pc_slot_count && pc_threads[slot].tid)
        slot++;
    if (slot == PC_THREADS_MAX || !pc_table_put(&threads.slots, (uint64_t)tid, 0, slot + 1U))
        return NULL;
    pc_slots[slot] =
        (struct pc_slot){.tid = tid, .serial = ++last_serial, .is_main = tid == getpid()};
    pc_threads[slot] = (struct pc_thread){.slot = &pc_slots[slot],
                                          .tid = tid,
                                          .serial = last_serial,
                                          .found_ns = pc_now(),
                                          .timers = {.timer = -1, .event_fd = -1, .faults_fd = -1},
                                          .sideband.fd = -1};
    pc_slot_count = PC_MAX(pc_slot_count, slot + 1);
    threads.living++;
    return &pc_threads[slot];
}

void pc_thread_started(int tid) {
    int64_t cpu_ns;
    if (!threads.period_ns || tid == threads.collector_tid || pc_thread_find(tid) ||
        (cpu_ns = pc_thread_cpu(tid)) < 0)
        return;
    struct pc_thread *thread = take_slot(tid);
    if (!thread)
        return;
    char status[PC_STATUS_SIZE];
    pc_read_task_file(tid, "status", status, sizeof status);
    write_name(thread, strncmp(status, "Name:\t", 6) ? "" : status + 6);
    arm_unless_blocked(thread, status, true);
    if (!pc_sideband_start(thread))
        without_sideband++;
    pc_workers_thread_started();

    /* A new thread's first moments count with its first samples; a longer stretch was missed. */
    int64_t now = pc_now();
    cpu_ns = PC_MAX(cpu_ns, thread->timers.event_since_cpu_ns);
    checkpoint(thread, PC_SAMPLE_BEGIN, now, threads.started ? 0 : cpu_ns);
    if (threads.started && cpu_ns > 2 * threads.period_ns)
        checkpoint(thread, PC_SAMPLE_MISSED, now, cpu_ns);
    thread->mask.read_cpu_ns = cpu_ns;
    count_cpu(thread, cpu_ns);
}

/* The /proc of another pid namespace knows our threads by other numbers. */
static bool proc_is_ours(void) {
    char pid[16] = "";
    return readlink("/proc/self", pid, sizeof pid - 1) > 0 && atoi(pid) == getpid();
}

static void list_threads(void (*visit)(int tid), bool has_proc) {
    int fd = has_proc ? pc_open(TASKS, O_RDONLY | O_DIRECTORY) : -1;
    DIR *tasks = fd < 0 ? NULL : fdopendir(fd);
    if (!tasks) {
        if (fd >= 0)
            close(fd);
        visit(getpid());
        pc_python_each_thread(visit);
        return;
    }
    for (struct dirent *entry; (entry = readdir(tasks));)
        if (entry->d_name[0] != '.')
            visit(atoi(entry->d_name));
    closedir(tasks);
}

void pc_threads_scan(void) {
    threads.scanned_ns = pc_now();
    list_threads(pc_thread_started, threads.has_proc);
}

void pc_threads_list(void (*visit)(int tid)) {
    if (!threads.period_ns) {
        list_threads(visit, proc_is_ours());
        return;
    }
    PC_EACH_THREAD(thread) {
        visit(thread->tid);
    }
}

static void end_sampling(struct pc_thread *thread, int64_t cpu_ns) {
    count_cpu(thread, cpu_ns);
    thread->died_ns = pc_now();
    pc_wall_finish(thread, thread->died_ns);
    pc_workers_thread_ended(thread);
    if (!thread->timers.armed)
        checkpoint(thread, PC_SAMPLE_MISSED, thread->died_ns, thread->counted_cpu_ns);
    pc_timers_disarm(thread);
    if (thread->sideband.fd < 0)
        without_sideband--;
    pc_sideband_stop(thread);
    threads.living--;
}

void pc_thread_died(struct pc_thread *thread) {
    int64_t by_event = pc_timers_final_cpu(thread);
    end_sampling(thread, thread->slot->final_cpu_ns ? thread->slot->final_cpu_ns : by_event);
}

void pc_threads_reap(int64_t horizon_ns) {
    for (int slot = 0; slot < pc_slot_count; slot++) {
        struct pc_thread *thread = &pc_threads[slot];
        if (thread->tid && thread->died_ns && thread->died_ns < horizon_ns) {
            checkpoint(thread, PC_SAMPLE_END, thread->died_ns, thread->counted_cpu_ns);
            pc_retire((struct pc_standing_key){PC_RECORD_THREAD, thread->serial});
            thread->slot->tid = thread->tid = 0;
            thread->slot->owner = 0;
        }
    }
    while (pc_slot_count && !pc_threads[pc_slot_count - 1].tid)
        pc_slot_count--;
}

static void audit_thread(struct pc_thread *thread, int64_t now) {
    int64_t cpu_ns = pc_thread_cpu(thread->tid);
    if (cpu_ns < 0) {
        pc_thread_died(thread);
        return;
    }
    bool ran = cpu_ns > thread->counted_cpu_ns;
    count_cpu(thread, cpu_ns);
    thread->ran_ns = ran ? now : thread->ran_ns;
    if (thread->timers.is_signal_free)
        return;
    pc_looks_review(thread, cpu_ns, now);
    /* Reading /proc is costly. So an armed thread's mask is read only if it ran and got no signal,
     * and another's if it ran at all. */
    bool silent = thread->slot->signals == thread->mask.signals;
    thread->mask.signals = thread->slot->signals;
    bool may_hold_one = thread->mask.unsure || cpu_ns - thread->mask.read_cpu_ns >= SHORTEST_TICK;
    bool reported = atomic_exchange(&thread->slot->mask_changed, false);
    if (!reported && !(thread->timers.armed ? silent && may_hold_one : ran))
        return;
    thread->mask.read_cpu_ns = cpu_ns;
    char status[PC_STATUS_SIZE];
    bool was_armed = thread->timers.armed;
    if (pc_read_task_file(thread->tid, "status", status, sizeof status))
        arm_unless_blocked(thread, status, reported);
    if (!was_armed || !thread->timers.armed)
        checkpoint(thread, PC_SAMPLE_MISSED, now, cpu_ns);
}

/* The threads' clocks were just read, so the process's is no older than they are. */
static int64_t other_cpu(void) {
    int64_t process_ns = pc_read_clock(CLOCK_PROCESS_CPUTIME_ID);
    return process_ns - pc_thread_cpu(0) - threads.threads_cpu_ns;
}

static void write_notices(int64_t now) {
    pc_timers_write_notices(threads.noticed_ns);
    if (!(threads.has_proc = proc_is_ours()))
        pc_spool_notice(PC_NOTICE_NO_PROC, threads.noticed_ns, 0);
    int64_t unseen_ns = other_cpu() - threads.other_cpu_ns;
    /* Had the collector been preempted since it read the threads' clocks, their time would show. */
    PC_EACH_THREAD(thread) {
        int64_t cpu_ns = unseen_ns > SLOWEST_TICK ? pc_thread_cpu(thread->tid) : 0;
        unseen_ns -= PC_MAX(0, cpu_ns - thread->counted_cpu_ns);
    }
    if (unseen_ns > SLOWEST_TICK) {
        pc_spool_notice(PC_NOTICE_UNSEEN_CPU, threads.noticed_ns, unseen_ns);
        threads.other_cpu_ns += unseen_ns;
    }
    threads.noticed_ns = now;
}

static bool count_differs(void) {
    struct stat status;
    const int dots_and_collector = 3;
    return stat(TASKS, &status) == 0 && (int)status.st_nlink != threads.living + dots_and_collector;
}

void pc_threads_audit(int64_t now, bool at_once) {
    int64_t poll_ns = PC_MAX(POLL_INTERVAL, threads.living * POLL_INTERVAL_PER_THREAD);
    if (without_sideband && now - threads.scanned_ns >= poll_ns)
        pc_threads_scan();
    int64_t interval_ns = PC_MAX(AUDIT_INTERVAL, threads.living * AUDIT_INTERVAL_PER_THREAD);
    bool asked = atomic_exchange(&some_mask_changed, false);
    if (!at_once && !asked && now - threads.audited_ns < interval_ns)
        return;
    threads.audited_ns = now;
    PC_EACH_THREAD(thread) {
        audit_thread(thread, now);
    }
    if (count_differs())
        pc_threads_scan();
    if (at_once || now - threads.noticed_ns >= NOTICE_INTERVAL)
        write_notices(now);
}

void pc_thread_changed_mask(void) {
    struct pc_slot *slot = pc_own_slot();
    if (slot)
        slot->mask_changed = true;
    some_mask_changed = true;
}

bool pc_threads_have_sideband(void) {
    return !without_sideband;
}

void pc_threads_start(struct pc_sources sources) {
    int64_t now = pc_now();
    pc_timers_start(sources);
    threads = (struct threads){.signal = sources.signal,
                               .collector_tid = pc_tid(),
                               .has_proc = proc_is_ours(),
                               .period_ns = sources.period_ns,
                               .audited_ns = now,
                               .noticed_ns = now};
    pc_threads_scan();
    threads.other_cpu_ns = other_cpu();
    threads.started = true;
}

void pc_threads_stop(void) {
    pc_threads_audit(pc_now(), true);
    PC_EACH_THREAD(thread) {
        end_sampling(thread, pc_thread_cpu(thread->tid));
    }
    threads.period_ns = 0;
    pc_signal_discard_pending(threads.signal);
}

void pc_threads_release(void) {
    pc_threads_reap(INT64_MAX);
    pc_table_clear(&threads.slots);
}

PC_RESET_AFTER_FORK(threads) {
    threads = (struct threads){0};
    without_sideband = 0;
}
