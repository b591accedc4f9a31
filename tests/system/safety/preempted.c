/* Preloaded, it holds a thread where a busy scheduler does so only by chance. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The test sets one, and it is cleared when the main thread has been held. */
volatile int hold_in_handler, hold_before_unblocking;
/* The same for the collector, between its readings of the threads' clocks and the process's. */
volatile int hold_in_audit;
volatile uint64_t mask_in_own_handler;

static uint64_t blocked(void) {
    uint64_t mask;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof mask);
    return mask;
}

static void hold_while_blocking(volatile int *wanted) {
    if (*wanted && syscall(SYS_gettid) == getpid() && blocked() >> (SIGURG - 1) & 1) {
        *wanted = 0;
        usleep(300 * 1000);
    }
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    hold_while_blocking(&hold_in_handler);
    if (hold_in_audit && clock == CLOCK_PROCESS_CPUTIME_ID && syscall(SYS_gettid) != getpid()) {
        usleep(300 * 1000);
        hold_in_audit = 0;
    }
    return (int)syscall(SYS_clock_gettime, clock, time);
}

int pthread_sigmask(int how, const sigset_t *set, sigset_t *before) {
    hold_while_blocking(&hold_before_unblocking);
    __typeof__(pthread_sigmask) *original = dlsym(RTLD_NEXT, "pthread_sigmask");
    return original(how, set, before);
}

static void note_mask(int number) {
    (void)number;
    mask_in_own_handler = blocked();
}

void handle_both_signals(void) {
    signal(SIGURG, note_mask);
    signal(SIGWINCH, note_mask);
}
