/* The threads being sampled, and how they are found. Collector only, unless a comment says so. */
#pragma once

#include "capture/slots.h"
#include "collector/sources.h"
#include "spool/control.h"
#include "spool/spool.h"

struct pc_wall_state {
    int64_t checked_ns, cpu_ns, run_delay_ns, active_ns;
    int64_t unplaced_ns, unplaced_since_ns; /* time off the processor that has no stack yet */
    uint32_t signals;
    struct pc_spooled_sample wait; /* the current wait; node 0 when there is none */
};

/* What a thread's samples have stood for since its CPU clock showed `since_cpu_ns`. */
struct pc_balance {
    int64_t since_cpu_ns, user_ns, kernel_ns;
};

#define PC_TALLY_SIZE 32

/* How often a thread was found in each Python function, by a hash of its code. */
struct pc_tally {
    uint16_t counts[PC_TALLY_SIZE], total;
};

/* The collector's own view of a thread. Each part is written by the one file that it names. */
struct pc_thread {
    /* threads.c */
    struct pc_slot *slot;
    int tid; /* 0: a free entry */
    uint32_t serial;
    int64_t found_ns, counted_cpu_ns, died_ns;
    int64_t ran_ns; /* when its CPU clock was last seen to have moved */
    struct {
        int64_t time_ns, cpu_ns, step_ns; /* of its latest sample that read the CPU clock */
        bool is_owed; /* that one was dropped, is long past, or is in an earlier segment */
    } clock;
    struct {
        bool was_blocked, unsure;
        int64_t read_cpu_ns;       /* the thread's CPU clock when its mask was last read */
        uint64_t sleeps_when_open; /* its voluntary context switches plus 1, if it looked open */
        uint32_t signals;          /* the slot's count at the last audit */
    } mask;

    struct { /* timers.c */
        bool armed, is_signal_free;
        int timer, event_fd, faults_fd; /* -1: none */
        int timer_error, event_error;
        int64_t event_since_cpu_ns;
        int64_t period_ns, period_since_cpu_ns; /* the event's, at present */
        uint64_t phase;                         /* in the range of periods */
        uint32_t signals;                       /* the slot's count when periods last varied */
    } timers;

    struct { /* looks.c */
        int64_t until_ns, time_ns, cpu_ns;
        struct pc_tally by_ticks, by_probes;
    } looks;
    struct pc_balance balance; /* timers.c and looks.c reset it, and drain.c adds to it */

    struct {    /* sideband.c */
        int fd; /* -1: none */
        void *ring;
        int64_t born_ns; /* 0 when the kernel did not tell */
    } sideband;

    struct { /* drain.c */
        int64_t sampled_ns;
        bool named_again;
        uint16_t torn_in_a_row;
        struct pc_spooled_sample carried[2]; /* torn captures: of user code, and of the kernel */
    } drain;

    struct {                            /* workers.c */
        struct pc_spooled_sample place; /* the latest that was written */
        uint64_t site;                  /* of the latest capture */
        int64_t published_ns, announced_ns;
    } caller;

    struct pc_wall_state wall; /* wall.c */
    int64_t dumped_ns;         /* dump.c: the request for which its place was written */

    /* Where the thread was last seen, by either drain.c or wall.c. */
    uint32_t last_node;
    uint64_t last_task;
};

/* An entry has the index of its slot. */
extern struct pc_thread pc_threads[PC_THREADS_MAX];

#define PC_EACH_THREAD(name)                                                                       \
    for (struct pc_thread *name = pc_threads; name < pc_threads + pc_slot_count; name++)           \
        if (name->tid && !name->died_ns)

/* Arms all threads, and from now on those that start. */
void pc_threads_start(struct pc_sources sources);
/* Silences the timers. Drain the ring, then release the threads. */
void pc_threads_stop(void);
void pc_threads_release(void);

/* NULL when it is not sampled. */
struct pc_thread *pc_thread_find(int tid);
void pc_thread_started(int tid);
void pc_thread_died(struct pc_thread *thread);
void pc_threads_scan(void);
/* Also while none is sampled. It may visit one twice, and the collector too. */
void pc_threads_list(void (*visit)(int tid));
/* Releases the threads that died before `horizon_ns`: their last captures have been drained. */
void pc_threads_reap(int64_t horizon_ns);
/* Finds what no side-band record tells: threads that started or ended, blocked signals, and CPU
 * time that no known thread used. */
void pc_threads_audit(int64_t now, bool at_once);
/* cffi: begin */
/* Any thread. Has the collector read the caller's signal mask in its next pass. */
void pc_thread_changed_mask(void);
/* cffi: end */
/* Any thread. Whether the kernel reports the start of every thread. */
bool pc_threads_have_sideband(void);
/* Whether it has a processor, or has just lost it. `cpu_ns` is its clock of a moment ago. */
bool pc_thread_is_running(const struct pc_thread *thread, int64_t cpu_ns);
void pc_thread_write_name(struct pc_thread *thread);
/* For every sample that holds a reading of the thread's CPU clock. */
void pc_thread_write_sample(struct pc_thread *thread, const struct pc_spooled_sample *sample);
