#include "cpython/layout.h"

#include "cpython/interpreter.h"

#include "base/clock.h"
#include "os/safe_read.h"
#include "base/table.h"

#define LIST_ATTEMPTS 3
#define STATES_MAX 32768

_Atomic bool pc_python_is_readable;

static struct states {
    uint64_t interpreter, gil, starter_state;
    int starter_tid;
    uint64_t next_id, generation, listed_generation;
    bool unsettled;            /* a starting thread's state did not bear its own id yet */
    struct pc_table positions; /* thread id -> position in `addresses`, counted from 1 */
    struct pc_buffer addresses;
} states;

uint64_t pc_interpreter_address(void) {
    return (uint64_t)PyEval_EvalCode;
}

void pc_python_states_start(void) {
    states = (struct states){.interpreter = (uint64_t)PyInterpreterState_Main(),
                             .gil = (uint64_t)pc_main_gil(),
                             .starter_state = (uint64_t)PyGILState_GetThisThreadState(),
                             .starter_tid = pc_tid(),
                             .generation = 1};
}

void pc_python_states_refresh(void) {
    uint64_t next_id = pc_safe_read_word(states.interpreter +
                                         offsetof(PyInterpreterState, threads.next_unique_id));
    if (next_id != states.next_id || states.unsettled)
        states.generation++;
    states.next_id = next_id;
    states.unsettled = false;
}

static int tid_of(uint64_t address, uint64_t native_id) {
    bool starter = address == states.starter_state && states.starter_tid == getpid();
    return starter ? states.starter_tid : (int)native_id;
}

/* A new thread's state bears its creator's id until the thread runs. The list goes from new to old,
 * so the creator's own state comes later and wins. */
static bool list_states(void (*visit)(int tid)) {
    pc_table_clear(&states.positions);
    states.addresses.size = 0;
    uint64_t address =
        pc_safe_read_word(states.interpreter + offsetof(PyInterpreterState, threads.head));
    for (uint32_t count = 1; address; count++) {
        PyThreadState state;
        if (count > STATES_MAX || !pc_safe_read(address, &state, sizeof state) ||
            (uint64_t)state.interp != states.interpreter ||
            !pc_buffer_add(&states.addresses, &address, sizeof address))
            return false;
        uint64_t tid = (uint64_t)tid_of(address, state.native_thread_id);
        states.unsettled |= !tid || pc_table_get(&states.positions, tid, 0);
        pc_table_put(&states.positions, tid, 0, count);
        if (visit && tid)
            visit((int)tid);
        address = (uint64_t)state.next;
    }
    return true;
}

void pc_python_each_thread(void (*visit)(int tid)) {
    if (pc_python_is_readable)
        states.unsettled |= !list_states(visit);
}

uint64_t pc_python_state_of(int tid) {
    if (!pc_python_is_readable)
        return 0;
    if (states.listed_generation != states.generation) {
        bool listed = false;
        for (int attempt = 0; attempt < LIST_ATTEMPTS && !listed; attempt++)
            listed = list_states(NULL);
        states.unsettled |= !listed;
        states.listed_generation = states.generation;
    }
    uint32_t position = pc_table_get(&states.positions, (uint64_t)tid, 0);
    if (!position)
        return 0;
    uint64_t address = ((const uint64_t *)states.addresses.bytes)[position - 1];
    uint64_t native_id = pc_safe_read_word(address + offsetof(PyThreadState, native_thread_id));
    return tid_of(address, native_id) == tid ? address : 0;
}

/* On musl, a thread that waits for a condition sleeps on a list node on its own stack. */
static bool is_musl_waiter(size_t condition, uint64_t futex) {
#ifdef __GLIBC__
    (void)condition, (void)futex;
#else
    enum { HEAD = 8, NEXT = 8, BARRIER = 20, WAITERS_MAX = 256 };
    uint64_t node = pc_safe_read_word(states.gil + condition + HEAD);
    for (int i = 0; node && i < WAITERS_MAX; i++, node = pc_safe_read_word(node + NEXT))
        if (futex == node + BARRIER)
            return true;
#endif
    return false;
}

bool pc_is_gil_futex(uint64_t address) {
    return pc_python_is_readable &&
           (address - states.gil < sizeof(struct _gil_runtime_state) ||
            is_musl_waiter(offsetof(struct _gil_runtime_state, cond), address) ||
            is_musl_waiter(offsetof(struct _gil_runtime_state, switch_cond), address));
}

int pc_gil_holder(void) {
    int locked;
    if (!pc_safe_read(states.gil + offsetof(struct _gil_runtime_state, locked), &locked,
                      sizeof locked) ||
        locked != 1)
        return 0;
    uint64_t holder =
        pc_safe_read_word(states.gil + offsetof(struct _gil_runtime_state, last_holder));
    return tid_of(holder, pc_safe_read_word(holder + offsetof(PyThreadState, native_thread_id)));
}
