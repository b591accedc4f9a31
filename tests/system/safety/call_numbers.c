/* Prints what a handler takes each interrupted call for, beside its true number. */
#include "capture/call_number.c"
#include "capture/stack_copy.c"

#include <stdio.h>
#include <sys/time.h>

#ifdef ON_STACK
/* In the manner of glibc 2.41, whose one stub gets the number as its seventh argument. */
long stub(long, long, long, long, long, long, long number);
__asm__("stub: mov %rcx, %r10; mov 8(%rsp), %rax; syscall; ret");

int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *span, const sigset_t *mask) {
    return (int)stub(0, 0, (long)&(struct timespec){0}, (long)mask, 8, 0, SYS_ppoll);
}

int pselect(int count, fd_set *a, fd_set *b, fd_set *c, const struct timespec *span,
            const sigset_t *mask) {
    long mask_and_size[] = {(long)mask, 8};
    return (int)stub(0, 0, 0, 0, (long)&(struct timespec){0}, (long)mask_and_size, SYS_pselect6);
}

int pause(void) {
    return (int)stub(0, 0, 0, 0, 0, 0, SYS_pause);
}
#endif

static volatile long found;

static void on_signal(int number, siginfo_t *info, void *context) {
    if (!pc_calls_observe(context))
        found = pc_interrupted_call(context);
}

static void *idle(void *unused) {
    sleep(100);
    return unused;
}

#define TRY(number, call)                                                                          \
    for (found = -1, tries = 0; found == -1 && tries++ < 10; call)                                 \
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);                 \
    printf("%d %ld\n", number, found)

int main(void) {
    pthread_t thread;
    sigset_t all, before;
    int tries;
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO},
              NULL);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_create(&thread, NULL, idle, NULL);
    if (!pc_calls_learn(SIGALRM))
        return 1;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    TRY(SYS_poll, poll(NULL, 0, -1));
    TRY(SYS_pause, pause());
    TRY(SYS_rt_sigsuspend, sigsuspend(&before));
    TRY(SYS_clock_nanosleep, clock_nanosleep(CLOCK_MONOTONIC, 0, &(struct timespec){9, 0}, NULL));
    TRY(-1, syscall(SYS_pause));
    return 0;
}
