/* Native work for the tests to profile. Times are milliseconds of the thread's CPU time. */
#define _GNU_SOURCE
#include <alloca.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define KEEP_FRAME __attribute__((noinline))
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")

static int64_t cpu_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

KEEP_FRAME void c_loop(int rounds) {
    volatile char room[64]; /* makes even this leaf set up a frame */
    for (int i = 0; i < rounds; i++)
        room[i % sizeof room] = (char)i;
}

KEEP_FRAME void c_leaf(int milliseconds) {
    for (int64_t end = cpu_microseconds() + milliseconds * 1000; cpu_microseconds() < end;)
        c_loop(200000);
}

KEEP_FRAME void c_outer(int milliseconds) {
    c_leaf(milliseconds);
    NO_TAIL_CALL();
}

KEEP_FRAME void c_mid(void (*callback)(void)) {
    callback();
    NO_TAIL_CALL();
}

KEEP_FRAME void c_deep(int kibibytes, int milliseconds) {
    volatile char room[1000];
    room[0] = 0;
    if (kibibytes)
        c_deep(kibibytes - 1, milliseconds);
    else
        c_leaf(milliseconds);
    room[1] = room[0];
}

static sem_t go;

__attribute__((constructor)) static void prepare(void) {
    sem_init(&go, 0, 0);
}

KEEP_FRAME void *native_worker(void *milliseconds) {
    while (sem_wait(&go)) {
    }
    c_leaf((int)(intptr_t)milliseconds);
    NO_TAIL_CALL();
    return NULL;
}

static pthread_t workers[256];
static int worker_count;

/* It works once `run_workers` is called. A size of 0 is the default. */
int start_worker(int milliseconds, int stack_size) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_size)
        pthread_attr_setstacksize(&attributes, (size_t)stack_size);
    return pthread_create(&workers[worker_count++], &attributes, native_worker,
                          (void *)(intptr_t)milliseconds);
}

void run_workers(void) {
    for (int i = 0; i < worker_count; i++)
        sem_post(&go);
    while (worker_count)
        pthread_join(workers[--worker_count], NULL);
}

static char *map_between_unreadable_pages(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *all = mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(all + page, size, PROT_READ | PROT_WRITE);
    return all + page;
}

#ifdef __GLIBC__ /* musl has no contexts. */
void on_context_stack(int milliseconds, int size) {
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = map_between_unreadable_pages(size), .ss_size = size};
    there.uc_link = &here;
    makecontext(&there, (void (*)(void))c_outer, 1, milliseconds);
    swapcontext(&here, &there);
}
#endif

static int handler_milliseconds;

static void work_in_handler(int number) {
    (void)number;
    c_outer(handler_milliseconds);
    NO_TAIL_CALL();
}

/* A size of 0 runs the handler on the thread's own stack. */
void in_signal_handler(int milliseconds, int size) {
    stack_t before, stack = {.ss_size = size, .ss_flags = size ? 0 : SS_DISABLE};
    stack.ss_sp = size ? map_between_unreadable_pages(size) : NULL;
    struct sigaction action = {.sa_handler = work_in_handler, .sa_flags = SA_ONSTACK};
    handler_milliseconds = milliseconds;
    sigaltstack(&stack, &before);
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
    sigaltstack(&before, NULL);
}

int threads_of_a_forked_child(void) {
    struct stat tasks;
    int status;
    if (fork() == 0)
        _exit(stat("/proc/self/task", &tasks) ? 0 : (int)tasks.st_nlink - 2);
    wait(&status);
    return WEXITSTATUS(status);
}

static int add_filter(const char *name, int error, int flags) {
    int number = !strcmp(name, "perf_event_open")    ? SYS_perf_event_open
                 : !strcmp(name, "process_vm_readv") ? SYS_process_vm_readv
                 : !strcmp(name, "execve")           ? SYS_execve
                 : !strcmp(name, "ptrace")           ? SYS_ptrace
                 : !strcmp(name, "prctl")            ? SYS_prctl
                 : !strcmp(name, "unshare")          ? SYS_unshare
                 : !strcmp(name, "close_range")      ? 436
                                                     : -1;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, error ? SECCOMP_RET_ERRNO | error : SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    return number < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
           syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

/* Makes one system call fail with `error` or, if that is 0, kill the process. */
int forbid(const char *name, int error) {
    return add_filter(name, error, 0);
}

int forbid_in_all_threads(const char *name, int error) {
    return add_filter(name, error, SECCOMP_FILTER_FLAG_TSYNC);
}
