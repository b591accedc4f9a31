/* The threads being sampled, and how they are found. Collector only, unless noted. */
#ifndef PC_THREADS_H
#define PC_THREADS_H

#include <stdatomic.h>

#include "spool/control.h"
#include "spool/spool.h"

#define PC_THREADS_MAX 16384

/* Only the thread's own signal handler touches this, once the thread is armed. */
struct pc_handler_state {
    int64_t user_ticks_ns, all_ticks_ns;  /* at the last timer signal */
    int64_t owed_user_ns, owed_kernel_ns; /* time that no capture stands for yet */
    int64_t credit_ns, credited_cpu_ns;   /* what the handler may still spend */
    uint32_t python_depth;
    uint16_t lost, throttled;
};

struct pc_wall_state {
    int64_t checked_ns, cpu_ns, run_delay_ns, active_ns;
    int64_t unplaced_ns, unplaced_since_ns; /* time off the processor that has no stack yet */
    uint32_t signals;
    struct pc_spooled_sample wait; /* the current wait; node 0 when there is none */
};

struct pc_thread {
    _Atomic int tid; /* 0: a free slot */
    uint32_t serial;
    int timer, event_fd, watch_fd; /* -1: none */
    int event_error, timer_error;
    void *watch_ring;
    _Atomic bool has_event, may_call, mask_changed;
    _Atomic uint32_t signals;
    _Atomic uintptr_t owner;                /* its pthread_self, from its first signal on */
    _Atomic int64_t final_cpu_ns, ended_ns; /* as the thread itself reports them */
    struct pc_handler_state handler;

    bool armed, was_blocked, mask_unsure, named_again;
    int64_t event_since_cpu_ns, counted_cpu_ns, mask_read_cpu_ns, died_ns;
    int64_t born_ns; /* 0 when the kernel did not tell */
    uint64_t last_task;
    uint64_t sleeps_when_open; /* counted from 1 */
    uint32_t audited_signals, last_node;
    uint16_t torn_in_a_row;
    struct pc_spooled_sample carried[2]; /* torn captures: of user code, and of the kernel */
    struct pc_wall_state wall;
};

extern struct pc_thread pc_threads[PC_THREADS_MAX];
/* Slots from here on are free. */
extern _Atomic int pc_thread_slots;

#define PC_EACH_THREAD(name)                                                                       \
    for (struct pc_thread *name = pc_threads; name < pc_threads + pc_thread_slots; name++)         \
        if (name->tid && !name->died_ns)

/* Arms all threads, and from now on those that start. */
void pc_threads_start(int signal, int64_t period_ns);
/* Silences the timers. Drain the ring, then release the threads. */
void pc_threads_stop(void);
void pc_threads_release(void);
void pc_threads_forget(void);

/* NULL when it is not sampled. */
struct pc_thread *pc_thread_find(int tid);
void pc_thread_started(int tid);
void pc_thread_died(struct pc_thread *thread);
void pc_threads_scan(void);
/* Releases the threads that died before `horizon_ns`: their last captures have been drained. */
void pc_threads_reap(int64_t horizon_ns);
/* Finds what no event tells: births, deaths, blocked signals, CPU time that was not seen. */
void pc_threads_audit(int64_t now, bool at_once);
/* cffi: begin */
/* Any thread. Has the collector look at the caller's signal mask in its next pass. */
void pc_thread_changed_mask(void);
/* cffi: end */
/* Any thread. Whether the kernel reports the start of every thread. */
bool pc_threads_are_watched(void);
void pc_thread_write_name(struct pc_thread *thread);

#endif
