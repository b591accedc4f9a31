// Native code that profilers are known to upset. Times are milliseconds of the thread's CPU time.
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <execinfo.h>
#include <link.h>
#include <poll.h>
#include <pthread.h>
#include <stdexcept>
#include <sys/epoll.h>
#include <sys/select.h>
#include <ucontext.h>
#include <unistd.h>

#define EXPORTED extern "C" __attribute__((noinline))

static int64_t cpu_milliseconds() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

template <typename Step> static void repeat_for(int milliseconds, int batch, Step step) {
    for (int64_t end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;)
        for (int i = 0; i < batch; i++)
            step(i);
}

EXPORTED void spin(int milliseconds) {
    repeat_for(milliseconds, 20000, [](int) { __asm__ volatile(""); });
}

EXPORTED int count_errno_changes(int milliseconds) {
    volatile int *error = &errno;
    int changes = 0;
    *error = 12345;
    repeat_for(milliseconds, 100000, [&](int) { changes += *error != 12345; });
    return changes;
}

EXPORTED int count_errno_changes_on_another_stack(int milliseconds) {
    static int value;
    value = milliseconds;
    static char stack[1 << 20];
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = {stack, 0, sizeof stack};
    there.uc_link = &here;
    makecontext(&there, [] { value = count_errno_changes(value); }, 0);
    swapcontext(&here, &there);
    return value;
}

EXPORTED int overflow_the_stack(int depth) {
    volatile char room[512];
    room[0] = 1;
    return depth < 0 ? 0 : overflow_the_stack(depth + 1) + room[0];
}

EXPORTED void read_alternate_stack(uint64_t reading[3]) {
    stack_t stack;
    sigaltstack(nullptr, &stack);
    reading[0] = (uint64_t)stack.ss_sp, reading[1] = stack.ss_size, reading[2] = stack.ss_flags;
}

EXPORTED void throw_from(int depth) {
    if (!depth)
        throw std::runtime_error("routine");
    throw_from(depth - 1);
    __asm__ volatile("");
}

// Each of the three holds a lock of the loader or of the C++ runtime. Returns the catches missed.
EXPORTED int use_the_unwinder(int milliseconds) {
    int missed = 0;
    repeat_for(milliseconds, 20, [&](int depth) {
        void *frames[64];
        try {
            throw_from(depth);
            missed++;
        } catch (const std::runtime_error &) {
        }
        backtrace(frames, 64);
        dl_iterate_phdr([](dl_phdr_info *, size_t, void *) { return 0; }, nullptr);
    });
    return missed;
}

// Holds the lock of the loader's list from a byte on the first pipe until one on the second.
EXPORTED void hold_the_loaders_list(int held, int release) {
    int pipes[] = {held, release};
    auto wait = [](dl_phdr_info *, size_t, void *data) {
        char byte = 0;
        return (int)(write(((int *)data)[0], &byte, 1) + read(((int *)data)[1], &byte, 1));
    };
    dl_iterate_phdr(wait, pipes);
}

EXPORTED void *use_the_heap(void *) {
    void *volatile blocks[16] = {};
    repeat_for(8, 2000, [&](int i) {
        free(blocks[i % 16]);
        blocks[i % 16] = malloc(4096 + i * 7919 % 61440);
    });
    for (void *block : blocks)
        free(block);
    return nullptr;
}

EXPORTED void use_the_heap_on_fresh_threads() {
    pthread_t threads[3];
    for (pthread_t &thread : threads)
        pthread_create(&thread, nullptr, use_the_heap, nullptr);
    for (pthread_t thread : threads)
        pthread_join(thread, nullptr);
}

static std::atomic<int> received;
static struct sigaction replaced;

static void count_and_pass_on(int number, siginfo_t *info, void *context) {
    received += info->si_code == SI_TKILL || info->si_code == SI_KERNEL;
    if (replaced.sa_flags & SA_SIGINFO)
        replaced.sa_sigaction(number, info, context);
}

// Like a well-behaved library, it calls the handler that it replaced.
EXPORTED void take_signal(int number) {
    struct sigaction action = {};
    action.sa_sigaction = count_and_pass_on;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigaction(number, &action, &replaced);
}

EXPORTED int signals_received() {
    return received;
}

static std::atomic<int> nested;

// Only a thread that is in profcore's handler blocks SIGURG.
EXPORTED void watch_for_nesting(int number) {
    struct sigaction action = {};
    action.sa_sigaction = [](int, siginfo_t *, void *context) {
        received++;
        nested += sigismember(&static_cast<ucontext_t *>(context)->uc_sigmask, SIGURG);
    };
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigaction(number, &action, nullptr);
}

EXPORTED int signals_nested() {
    return nested;
}

EXPORTED void reset_every_handler() {
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
}

static std::atomic<bool> serving;

EXPORTED int is_serving() {
    return serving;
}

static sigset_t block_everything() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    serving = true;
    return all;
}

// A program's signal thread: it works after each SIGUSR1, and returns any other signal.
EXPORTED int serve_signals(int milliseconds) {
    sigset_t all = block_everything();
    int number;
    while (sigwait(&all, &number) == 0 && number == SIGUSR1)
        spin(milliseconds);
    return number;
}

// An event loop that takes signals only while it waits. Returns how often it was interrupted.
EXPORTED int serve_pipe(int fd, int call, int milliseconds) {
    block_everything();
    sigset_t none;
    sigemptyset(&none);
    int interruptions = 0, poller = epoll_create1(0);
    epoll_event event = {EPOLLIN, {}};
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event);
    for (char byte;;) {
        pollfd source = {fd, POLLIN, 0};
        fd_set sources;
        FD_ZERO(&sources);
        FD_SET(fd, &sources);
        int ready = call == 0   ? ppoll(&source, 1, nullptr, &none)
                    : call == 1 ? pselect(fd + 1, &sources, nullptr, nullptr, nullptr, &none)
                                : epoll_pwait(poller, &event, 1, -1, &none);
        if (ready < 0)
            interruptions++;
        else if (read(fd, &byte, 1) == 1)
            spin(milliseconds);
        else
            return interruptions;
    }
}

// Works with every signal blocked, then rests. Returns whether one is left waiting for it.
EXPORTED int block_work_and_rest(int milliseconds) {
    sigset_t pending;
    block_everything();
    spin(milliseconds);
    for (int attempt = 0; attempt < 500; attempt++) {
        sigpending(&pending);
        if (!sigismember(&pending, SIGURG))
            return 0;
        usleep(10000);
    }
    return 1;
}

static void *spin_with_room_left(void *room) {
    pthread_attr_t attributes;
    void *low;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &low, &size);
    size_t left = (char *)__builtin_frame_address(0) - (char *)low;
    volatile char *used = (char *)__builtin_alloca(left > (size_t)room ? left - (size_t)room : 1);
    used[0] = 0;
    spin(150);
    return used[0] ? room : nullptr;
}

// A thread with the smallest stack that has `room` bytes, which uses up all the rest.
EXPORTED int spin_on_a_nearly_full_stack(size_t room) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    size_t size = PTHREAD_STACK_MIN;
    pthread_attr_setstacksize(&attributes, size > room + 8192 ? size : room + 8192);
    return pthread_create(&thread, &attributes, spin_with_room_left, (void *)room) ||
           pthread_join(thread, nullptr);
}
