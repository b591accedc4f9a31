/* Takes a sample after every instruction, by the processor's trap flag, with the real walk and the
 * real checks. Only the spool and the heap are replaced: a step may land inside malloc. */
#include "cpython/layout.h"

#include <signal.h>
#include <sys/uio.h>
#include <ucontext.h>

#define EXPORT __attribute__((visibility("default")))
#define TRAP_FLAG 0x100
#define IDS_MAX 65536

static _Alignas(16) char heap[64 << 20];
static size_t heap_used;

static void *take(size_t size, const void *old) {
    char *block = heap + heap_used;
    heap_used += (size + 15) & ~(size_t)15;
    if (heap_used > sizeof heap / 2)
        abort();
    return old ? memmove(block, old, size) : block;
}

#define malloc(size) take(size, NULL)
#define calloc(count, size) take((count) * (size), NULL)
#define realloc(old, size) take(size, old)
#define free(block) (void)(block)

#include "base/fork_reset.c"
#include "cpython/code_cache.c"
#include "cpython/code_copy.c"
#include "cpython/code_digest.c"
#include "cpython/line_table.c"
#include "capture/own_state.c"
#include "capture/python_frames.c"
#include "capture/stack_copy.c"
#include "stacks/intern.c"
#include "base/table.c"
#include "stacks/interleave.c"

EXPORT char code_names[IDS_MAX][64];
EXPORT uint32_t node_parent[IDS_MAX], node_code[IDS_MAX], node_line[IDS_MAX];
EXPORT uint32_t seen[IDS_MAX], seen_count, steps, torn_steps;
static struct pc_spooled_frame spooled_frames[IDS_MAX];
static volatile bool stepping;
_Atomic bool pc_python_is_readable;

void pc_define(enum pc_record_kind kind, const void *head, size_t head_size, const void *tail,
               size_t tail_size) {
    const struct pc_spooled_code *code = head;
    if (kind == PC_RECORD_CODE)
        memcpy(code_names[code->id], tail, PC_MIN(code->name_size, sizeof *code_names - 1));
}

void pc_define_frame(const struct pc_spooled_frame *frame) {
    spooled_frames[frame->id] = *frame;
}

void pc_define_node(const struct pc_spooled_node *node) {
    const struct pc_spooled_frame *frame = &spooled_frames[node->frame];
    node_parent[node->id] = node->parent;
    node_code[node->id] = frame->kind == PC_FRAME_PYTHON ? frame->owner : 0;
    node_line[node->id] = (uint32_t)frame->value;
}

bool pc_safe_read(uint64_t address, void *out, size_t size) {
    struct iovec local = {out, size}, remote = {(void *)address, size};
    return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == (ssize_t)size;
}

bool pc_read_in_handler(uint64_t address, void *out, size_t size) {
    return pc_safe_read(address, out, size);
}

/* The JIT is off. musl binds at once, so it needs even what is never called. */
bool pc_jit_is_on(void) {
    return false;
}

uint32_t pc_jit_line(const struct pc_code *code, uint64_t executor, uint64_t address,
                     int64_t time_ns) {
    abort();
}

/* Flattened, so that the code for native frames drops out, with all that it needs. */
__attribute__((flatten)) static void on_step(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_EFL] = (registers[REG_EFL] & ~TRAP_FLAG) | (stepping ? TRAP_FLAG : 0);
    int saved_errno = errno;
    static struct pc_python_frame frames[256];
    struct pc_raw_stack raw = {.python = {.frames = frames, .capacity = 256}};
    uint64_t sp = (uint64_t)registers[REG_RSP];
    pc_python_walk_own(&raw.python, sp, pc_own_stack(sp).top, true);
    if (raw.python.count > raw.python.capacity)
        abort();
    struct pc_mixed_stack result =
        pc_interleave(&raw, (struct pc_settings){.native = false}, false);
    steps++;
    torn_steps += result.torn;
    if (!result.torn && seen_count < IDS_MAX &&
        !(seen_count && seen[seen_count - 1] == result.node))
        seen[seen_count++] = result.node;
    errno = saved_errno;
}

static void *calibrate(void *unused) {
    pc_stack_calibrate();
    return unused;
}

/* A stack of its own keeps the handler from overwriting the stale words that mislead a walk. */
EXPORT PyObject *step_through(PyObject *function) {
    static char handler_stack[1 << 20];
    pthread_t thread;
    pthread_create(&thread, NULL, calibrate, NULL);
    pthread_join(thread, NULL);
    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, NULL);
    struct sigaction action = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGTRAP, &action, NULL);
    PyThreadState *state = PyEval_SaveThread();
    pc_python_is_readable = pc_own_state_locate();
    PyEval_RestoreThread(state);
    seen_count = steps = torn_steps = 0;
    stepping = true;
    raise(SIGTRAP);
    PyObject *result = PyObject_CallNoArgs(function);
    stepping = false;
    return result;
}
