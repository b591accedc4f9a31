/* All that a sampled thread shares with the collector, and the way from a signal to it. */
#pragma once

#include <signal.h>

#include "capture/bystander.h"
#include "capture/pace.h"

#define PC_THREADS_MAX 16384
#define PC_EVENT_FD_MAX 65536

/* Which of the kernel's ticks a thread's timer reports. */
enum pc_ticks { PC_NO_TICKS, PC_USER_TICKS, PC_ALL_TICKS };

/* Only the thread's own signal handler touches this, once the thread is armed. */
struct pc_handler_state {
    int64_t user_ticks_ns, all_ticks_ns; /* at the last timer signal */
    struct pc_pace user, kernel;
    uint64_t random;
    int64_t credit_ns, credited_cpu_ns; /* what the handler may still spend */
    struct pc_unwanted unwanted;
    uint32_t python_depth;
    struct pc_skipped {
        uint16_t lost, throttled;
    } skipped[2];                  /* samples of time, and of faults */
    int64_t touched;               /* the bytes of the faults that no sample has yet */
    int64_t faults, faults_cpu_ns; /* the thread's count and clock at its last sample */
};

/* A Python thread as the handlers of worker threads see it: capture/callers.h. */
struct pc_caller_state {
    _Atomic uint64_t state, task_tag; /* addresses, or 0; the collector writes them */
    _Atomic int64_t cpu_ns;           /* its clock when its frames were last copied */
    _Atomic int64_t moved_ns;         /* when that was last seen to have changed */
    _Atomic uint32_t depth;
};

struct pc_slot {
    /* Written by the collector. */
    _Atomic int tid; /* 0: a free slot */
    uint32_t serial; /* names the thread in the spool, as the kernel reuses thread ids */
    bool is_main;
    _Atomic int64_t event_ns; /* what a signal of its event stands for; 0: it has none */
    _Atomic enum pc_ticks ticks;
    _Atomic int64_t faults_size; /* the same in bytes, for its event on page faults */
    _Atomic int faults_fd;
    _Atomic bool may_call; /* its seccomp filters were tried, so process_vm_readv cannot kill it */

    /* Written by the thread's signal handler. */
    _Atomic uint32_t signals;
    _Atomic uintptr_t owner; /* its pthread_self, from its first signal until the slot is freed */
    struct pc_handler_state handler;

    /* Written by the thread outside the handler. */
    _Atomic bool mask_changed; /* the collector clears it */
    _Atomic int64_t final_cpu_ns, ended_ns;

    _Atomic bool is_worker; /* it was seen without a Python state, by itself or by the collector */
    struct pc_caller_state caller;
};

extern struct pc_slot pc_slots[PC_THREADS_MAX];
/* Slots from here on are free. */
extern _Atomic int pc_slot_count;

/* Any thread. The caller's slot, or NULL when it is not sampled. */
struct pc_slot *pc_own_slot(void);

/* Collector only. Call the first once the slot is filled, and before any source of signals starts.
 * The other two tie a perf event's descriptor, and a timer's sigev_value, to the slot. */
void pc_slot_publish(void);
void pc_slot_bind_event(const struct pc_slot *slot, int fd);
uint64_t pc_slot_timer_value(const struct pc_slot *slot);

enum pc_signal_source { PC_FROM_PROGRAM, PC_FROM_EVENT, PC_FROM_TIMER };

/* Signal-safe. `slot` gets the one that the source was made for, which may have a new owner. */
enum pc_signal_source pc_signal_source(const siginfo_t *info, struct pc_slot **slot);
