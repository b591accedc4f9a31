#include "capture/call_number.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/select.h>

#include "base/clock.h"
#include "capture/arch.h"
#include "capture/stack_copy.h"

/* Code may be mapped for execution alone. The kernel reads this call's mask, of 8 bytes, before it
 * rejects the first argument. */
static bool is_readable(uint64_t address) {
    const int no_such_action = -1;
    return syscall(SYS_rt_sigprocmask, no_such_action, address & ~UINT64_C(7), NULL, 8) &&
           errno == EINVAL;
}

static bool read_code(uint64_t address, uint8_t *out, size_t size) {
    if (!is_readable(address) || !is_readable(address + size - 1))
        return false;
    pc_stack_copy(out, address, size);
    return true;
}

static bool is_call(uint64_t address) {
    uint32_t instruction = 0;
    return read_code(address, (uint8_t *)&instruction, PC_CALL_SIZE) &&
           instruction == PC_CALL_INSTRUCTION;
}

bool pc_is_at_call(const ucontext_t *context) {
    return is_call(pc_pc_at_signal(context));
}

#ifdef __x86_64__

#define LOOKBEHIND 40
#define MOV_TO_EAX 0xb8
#define MOV_SIZE 5
/* A stub may keep the number in a register, or in one of the words nearest the stack pointer. */
#define REGISTERS (REG_RBX + 1)
#define PLACES (REGISTERS + 16)

/* libc has another stub for threads that cannot be cancelled. */
static struct stub {
    _Atomic uint64_t pc;
    _Atomic uint32_t places;
} stubs[2];

static struct {
    _Atomic int tid;
    bool is_second, is_in_code;
    uint64_t pc;
    uint32_t places;
} trial;

/* The size of an instruction that compilers use to set up arguments, if it leaves rax alone. */
static size_t size_of_move(const uint8_t *code) {
    enum { XOR = 0x31, EXTEND = 0x63, STORE = 0x89, LOAD = 0x8b, ADDRESS = 0x8d };
    enum { REX_B = 1, REX_R = 4, REX_W = 8 };
    size_t size = (code[0] & 0xf0) == 0x40;
    uint8_t rex = size ? code[0] : 0, opcode = code[size], operands = code[size + 1];
    if ((opcode & 0xf8) == MOV_TO_EAX)
        return !(rex & REX_W) && (opcode & 7 || rex & REX_B) ? size + MOV_SIZE : 0;
    unsigned mode = operands >> 6, base = operands & 7;
    bool keeps_rax = false;
    if (opcode == XOR || opcode == STORE)
        keeps_rax = mode != 3 || base || rex & REX_B;
    else if (opcode == EXTEND || opcode == LOAD || opcode == ADDRESS)
        keeps_rax = operands >> 3 & 7 || rex & REX_R;
    size += 2;
    if (mode != 3 && base == 4)
        base = code[size++] & 7;
    size += mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;
    return keeps_rax ? size : 0;
}

static long number_in_code(uint64_t call) {
    uint8_t code[LOOKBEHIND + 4] = {0};
    if (!read_code(call - LOOKBEHIND, code, LOOKBEHIND))
        return -1;
    for (int start = LOOKBEHIND - MOV_SIZE; start >= 0; start--) {
        const uint8_t *mov = code + start;
        bool has_prefix = start && mov[-1] == 0x41; /* then it loads r8 */
        if (mov[0] != MOV_TO_EAX || mov[2] > 1 || mov[3] || mov[4] || has_prefix)
            continue;
        size_t at = (size_t)start + MOV_SIZE, size;
        while (at < LOOKBEHIND && (size = size_of_move(code + at)))
            at += size;
        return at == LOOKBEHIND ? mov[1] | mov[2] << 8 : -1;
    }
    return -1;
}

static long value_at(const ucontext_t *context, int place) {
    long value;
    if (place < REGISTERS)
        return context->uc_mcontext.gregs[place];
    uint64_t address = pc_sp_at_signal(context) + sizeof value * (size_t)(place - REGISTERS);
    pc_stack_copy((uint8_t *)&value, address, sizeof value);
    return value;
}

long pc_interrupted_call(const ucontext_t *context) {
    const greg_t *registers = context->uc_mcontext.gregs;
    uint64_t pc = pc_pc_at_signal(context);
    /* The instruction leaves the address of the next one in rcx. */
    if (registers[REG_RAX] != -EINTR || (uint64_t)registers[REG_RCX] != pc ||
        !is_call(pc - PC_CALL_SIZE))
        return -1;
    for (size_t i = 0; i < PC_LENGTH(stubs); i++)
        if (stubs[i].pc == pc)
            return value_at(context, __builtin_ctz(stubs[i].places));
    return number_in_code(pc - PC_CALL_SIZE);
}

bool pc_calls_observe(const ucontext_t *context) {
    if (!trial.tid || trial.tid != pc_tid())
        return false;
    long number = trial.is_second ? SYS_pselect6 : SYS_ppoll;
    trial.is_in_code = pc_interrupted_call(context) == number;
    trial.pc = pc_pc_at_signal(context);
    for (int place = 0; place < PLACES && context->uc_mcontext.gregs[REG_RAX] == -EINTR; place++)
        trial.places |= (uint32_t)(value_at(context, place) == number) << place;
    return true;
}

/* Both calls let in the pending signal, and fail at once. Their numbers must not be in this
 * function's own registers, or they would be found there. */
static void try_call(bool is_second, int signal) {
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, signal);
    trial.is_second = is_second, trial.is_in_code = false, trial.places = 0;
    syscall(SYS_tgkill, getpid(), trial.tid = pc_tid(), signal);
    if (!is_second)
        ppoll(NULL, 0, &(struct timespec){0}, &others);
    else
        pselect(0, NULL, NULL, NULL, &(struct timespec){0}, &others);
    trial.tid = 0;
}

static bool learn_stub(struct stub *stub, int signal) {
    try_call(false, signal);
    bool is_in_code = trial.is_in_code;
    uint64_t pc = trial.pc;
    uint32_t places = trial.places;
    try_call(true, signal);
    if (is_in_code && trial.is_in_code)
        return true;
    if (pc != trial.pc || !(places & trial.places))
        return false;
    stub->places = places & trial.places;
    stub->pc = pc;
    return true;
}

bool pc_calls_learn(int signal) {
    static bool is_learnt; /* A forked child has the same libc. */
    if (is_learnt || !learn_stub(&stubs[0], signal))
        return is_learnt;
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    learn_stub(&stubs[1], signal);
    pthread_setcancelstate(before, NULL);
    return is_learnt = true;
}

#else

long pc_interrupted_call(const ucontext_t *context) {
    (void)context;
    return -1;
}

bool pc_calls_observe(const ucontext_t *context) {
    (void)context;
    return false;
}

bool pc_calls_learn(int signal) {
    (void)signal;
    return false;
}

#endif
