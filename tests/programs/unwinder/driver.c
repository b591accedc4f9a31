/* Runs subject.c in the surroundings that SCENE names, and prints the stacks that it samples. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "process.h"

#define KEPT __attribute__((noinline))
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")
#define SAMPLES_MAX 20000

long outer(long n, void (*innermost)(void));
long recurse(long depth, void (*innermost)(void));

static struct sample samples[SAMPLES_MAX];
static volatile size_t sample_count;

static bool scene_is(const char *name) {
    return strcmp(getenv("SCENE"), name) == 0;
}

static void on_sample(int number, siginfo_t *info, void *context) {
    (void)info;
    if (sample_count < SAMPLES_MAX)
        samples[sample_count++] = take_sample(context);
#ifdef __aarch64__
    if (number == SIGTRAP)
        ((ucontext_t *)context)->uc_mcontext.pc += 4;
#else
    (void)number;
#endif
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *)) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(number, &action, NULL);
}

/* Old return addresses in a frame's unused bytes stop a walk by frame pointers. Where signal frames
 * and the loader leave them depends on the processor and on the stack's random alignment. */
KEPT static void clean_stack(void) {
    static char signal_stack[1 << 17];
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    char below[1 << 15];
    explicit_bzero(below, sizeof below);
}

KEPT void sample_here(void) {
#ifdef __aarch64__
    __asm__ volatile("brk 0" ::: "memory");
#else
    __asm__ volatile("int3; nop" ::: "memory");
#endif
}

KEPT void run_subject(void) {
    outer(1, sample_here);
    NO_TAIL_CALL;
}

void before_main(void) {
    handle(SIGTRAP, on_sample);
    if (scene_is("constructor"))
        run_subject();
    NO_TAIL_CALL;
}

#ifdef __x86_64__
/* The processor traps after each instruction while this flag is set. */
KEPT static void set_trap_flag(long flag) {
    __builtin_ia32_writeeflags_u64((__builtin_ia32_readeflags_u64() & ~0x100ul) | flag);
}

KEPT static void single_step(void) {
    bool read_clock = getenv("READ_CLOCK");
    if (getenv("CLEAN_STACK"))
        clean_stack();
    set_trap_flag(0x100);
    if (read_clock)
        clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
    else
        outer(1, NULL);
    set_trap_flag(0);
    NO_TAIL_CALL;
}
#else
/* There is no such flag, so a breakpoint is put on each instruction of the subject in turn. */
static uint32_t *breakpoint, replaced;

static void patch(uint32_t word) {
    *breakpoint = word;
    __builtin___clear_cache((char *)breakpoint, (char *)(breakpoint + 1));
}

static void on_breakpoint(int number, siginfo_t *info, void *context) {
    (void)number;
    on_sample(0, info, context);
    patch(replaced);
}

KEPT static void single_step(void) {
    load_modules();
    const struct pc_code_range *code = find_code(NULL, (uint64_t)outer);
    mprotect((void *)code->start, code->end - code->start, PROT_READ | PROT_WRITE | PROT_EXEC);
    handle(SIGTRAP, on_breakpoint);
    uint64_t at = strtoull(getenv("CODE_START"), NULL, 0),
             end = strtoull(getenv("CODE_END"), NULL, 0);
    bool cleans = getenv("CLEAN_STACK");
    for (; at < end; at += 4) {
        breakpoint = (uint32_t *)(code->bias + at);
        replaced = *breakpoint;
        patch(0xd4200000);
        if (cleans)
            clean_stack();
        outer(1, NULL);
        patch(replaced);
    }
}
#endif

static void *thread_function(void *unused) {
    run_subject();
    NO_TAIL_CALL;
    return unused;
}

static void signal_handler(int number, siginfo_t *info, void *context) {
    (void)number, (void)info, (void)context;
    run_subject();
    NO_TAIL_CALL;
#ifdef __aarch64__
    ((ucontext_t *)context)->uc_mcontext.pc += 4;
#else
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2;
#endif
}

/* It stops at its first byte, where an address less one would belong to its neighbour. */
void stopped_by_signal(void);
__asm__(".text\n.p2align 4\n.type stopped_by_signal, %function\nstopped_by_signal: .cfi_startproc\n"
#ifdef __aarch64__
        "udf 0\n"
#else
        "ud2\n"
#endif
        "ret\n.cfi_endproc\n.size stopped_by_signal, . - stopped_by_signal");

/* Calls its argument, and claims to have no caller itself. */
void false_root(void (*function)(void));
__asm__(".text\n.p2align 4\n.type false_root, %function\nfalse_root: .cfi_startproc\n"
#ifdef __aarch64__
        ".cfi_undefined x30\nstr x30, [sp, -16]!\nblr x0\nldr x30, [sp], 16\n"
#else
        ".cfi_undefined rip\npush %rax\ncall *%rdi\npop %rax\n"
#endif
        "ret\n.cfi_endproc\n.size false_root, . - false_root");

#ifdef __aarch64__
/* As libffi from 3.4.7 on, it keeps its frame record in its caller's frame, and takes no stack. */
void borrows_a_frame(void (*function)(void), void *record);
__asm__(".text\n.p2align 4\n.type borrows_a_frame, %function\nborrows_a_frame: .cfi_startproc\n"
        "stp x29, x30, [x1]\nmov x29, x1\n.cfi_def_cfa x29, 0\n.cfi_offset x29, 0\n"
        ".cfi_offset x30, 8\nblr x0\nsub sp, sp, 16\nstp x30, x30, [sp]\n"
        ".cfi_def_cfa sp, 0\nbrk 0\nldp x29, x30, [x29]\nbrk 0\nadd sp, sp, 16\n"
        "ret\n.cfi_endproc\n.size borrows_a_frame, . - borrows_a_frame");

KEPT static void lends_its_frame(size_t size) {
    void *sp;
    __asm__ volatile("mov %0, sp" : "=r"(sp) : "r"(__builtin_alloca(size)));
    borrows_a_frame(run_subject, sp);
    NO_TAIL_CALL;
}
#endif

/* qemu has no vDSO. This is the trampoline of the kernels whose table for it skips a frame. */
static void use_described_trampoline(void) {
#ifdef __aarch64__
    void described_trampoline(void);
    __asm__(".pushsection .text.trampoline, \"ax\"\n.p2align 2\n.cfi_startproc\n.cfi_signal_frame\n"
            ".cfi_def_cfa x29, 0\n.cfi_offset x29, 0\n.cfi_offset x30, 8\nnop\n"
            ".globl described_trampoline\n"
            "described_trampoline: mov x8, 139\nsvc 0\n.cfi_endproc\n.popsection");
    struct sigaction action = {.sa_sigaction = signal_handler, .sa_restorer = described_trampoline};
    action.sa_flags = SA_SIGINFO | 0x04000000; /* SA_RESTORER */
    sigaction(SIGILL, &action, NULL);
#endif
}

static int compare(const void *left, const void *right) {
    (void)left, (void)right;
    run_subject();
    return 0;
}

/* The C library's frame for this call is as small as the one at the root of a thread. */
static void *search(void *unused) {
    __typeof__(bsearch) *volatile not_inlined = bsearch;
    not_inlined("", "", 1, 1, compare);
    NO_TAIL_CALL;
    return unused;
}

/* Code without a file that calls its first argument: with a frame record, without one, and with
 * a frame pointer at a zero and its second argument, which only look like one. */
#ifdef __aarch64__
static const uint32_t generated[][8] = {
    {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0},
    {0xf81f0ffe, 0xd63f0000, 0xf84107fe, 0xd65f03c0},
    {0xa9bf7bfd, 0xa9bf07ff, 0x910003fd, 0xd63f0000, 0x910043ff, 0xa8c17bfd, 0xd65f03c0},
};
#else
static const uint8_t generated[][16] = {
    {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3},
    {0x50, 0xff, 0xd7, 0x58, 0xc3},
    {0x55, 0x56, 0x6a, 0x00, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x58, 0x58, 0x5d, 0xc3},
};
#endif

KEPT static void call_through_jit(size_t variant) {
    char *page =
        mmap(0, 64, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, generated[variant], sizeof *generated);
    __builtin___clear_cache(page, page + 64);
    ((void (*)(void (*)(void), void *))page)(run_subject, __builtin_return_address(0));
    NO_TAIL_CALL;
}

static void run_thread(void *(*function)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
    pthread_join(thread, NULL);
}

static void report(void) {
    load_modules();
    frame_pointers_only = getenv("FRAME_POINTERS_ONLY");
    waiting = getenv("WAITING");
    for (size_t i = 0; i < sample_count; i++) {
        struct sample *sample = &samples[i];
        if (getenv("COPY_SIZE") && (size_t)atol(getenv("COPY_SIZE")) < sample->stack.size) {
            sample->stack.size = (size_t)atol(getenv("COPY_SIZE"));
            sample->stack.truncated = true;
        }
        if (getenv("ONLY_SP"))
            for (unsigned column = 0; column < PC_REGISTER_COUNT; column++)
                if (column != SP_COLUMN && column != (unsigned)atoi(getenv("ONLY_SP"))) {
                    sample->registers.known &= ~(UINT64_C(1) << column);
                    sample->registers.value[column] = 0;
                }
        print_sample(sample);
    }
}

static void *fork_in_thread(void *unused) {
    if (fork() == 0) {
        run_subject();
        report();
        _exit(0);
    }
    wait(NULL);
    return unused;
}

int main(void) {
    handle(SIGTRAP, on_sample);
    handle(SIGILL, signal_handler);
    if (getenv("DESCRIBED_TRAMPOLINE"))
        use_described_trampoline();
    if (scene_is("main"))
        run_subject();
    else if (scene_is("thread"))
        run_thread(thread_function);
    else if (scene_is("fork"))
        run_thread(fork_in_thread);
    else if (scene_is("signal"))
        stopped_by_signal();
    else if (scene_is("false-root"))
        false_root(run_subject);
    else if (scene_is("search"))
        run_thread(search);
    else if (scene_is("steps"))
        single_step();
    else if (scene_is("deep"))
        recurse(atol(getenv("DEPTH")), sample_here);
    else if (scene_is("jit"))
        call_through_jit(getenv("VARIANT") ? (size_t)atoi(getenv("VARIANT")) : 0);
#ifdef __aarch64__
    else if (scene_is("borrowed-frame"))
        lends_its_frame(strlen(getenv("SCENE")) + 16);
#endif
    report();
    return 0;
}
