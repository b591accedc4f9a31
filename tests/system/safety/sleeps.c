/* Blocking calls as C code makes them: once, with no retry. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/select.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000L

static long read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static struct timespec timespec_of(long ns) {
    return (struct timespec){ns / SECOND, ns % SECOND};
}

/* 0 after a timeout, or else an errno. */
int sleep_once(const char *call, long ns) {
    struct timespec span = timespec_of(ns);
    sigset_t none;
    sigemptyset(&none);
    int result = -1;
    if (!strcmp(call, "poll")) {
        result = poll(NULL, 0, (int)(ns / 1000000));
    } else if (!strcmp(call, "ppoll")) {
        result = ppoll(NULL, 0, &span, &none);
    } else if (!strcmp(call, "select")) {
        result = select(0, NULL, NULL, NULL, &(struct timeval){span.tv_sec, span.tv_nsec / 1000});
    } else if (!strcmp(call, "usleep")) {
        result = usleep((useconds_t)(ns / 1000));
    } else if (!strcmp(call, "sleep_until")) {
        struct timespec end = timespec_of(read_clock(CLOCK_MONOTONIC) + ns);
        return clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
    } else if (!strcmp(call, "sem_timedwait")) {
        struct timespec end = timespec_of(read_clock(CLOCK_REALTIME) + ns);
        sem_t never;
        sem_init(&never, 0, 0);
        result = sem_timedwait(&never, &end) && errno != ETIMEDOUT;
    }
    return result ? errno : 0;
}

/* The calls that failed, or returned early. */
int count_failures(const char *call, long ns) {
    int failures = 0;
    for (long end = read_clock(CLOCK_MONOTONIC) + ns, start;
         (start = read_clock(CLOCK_MONOTONIC)) < end;)
        failures += sleep_once(call, 2000000) || read_clock(CLOCK_MONOTONIC) < start + 2000000;
    return failures;
}

/* The main thread blocks the signal, so the kernel wakes another, and drops it only there. */
void wake_others(int signal, long ns) {
    for (long end = read_clock(CLOCK_MONOTONIC) + ns; read_clock(CLOCK_MONOTONIC) < end;) {
        kill(getpid(), signal);
        usleep(1);
    }
}

static void do_nothing(int signal) {
    (void)signal;
}

/* No other signal comes in while this handler runs. */
void handle_alone(int signal) {
    struct sigaction action = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(signal, &action, NULL);
}

void signal_and_work(int signal, long ns) {
    kill(getpid(), signal);
    for (long end = read_clock(CLOCK_MONOTONIC) + ns; read_clock(CLOCK_MONOTONIC) < end;) {
    }
}

static void *sleep_for_good(void *unused) {
    poll(NULL, 0, -1);
    return unused;
}

int is_cancelled_after(int signal) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, sleep_for_good, NULL);
    usleep(100000);
    pthread_kill(thread, signal);
    usleep(100000);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    return result == PTHREAD_CANCELED;
}
