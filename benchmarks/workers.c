/* A loop that adds up the time that is taken from it, on the calling thread or on a new one. */
#include <pthread.h>
#include <time.h>

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Gaps of a signal's length. Longer ones are the scheduler's. */
double interrupted_share(double length) {
    double last = seconds(CLOCK_MONOTONIC), ran = 0, taken = 0;
    while (ran < length) {
        double now = seconds(CLOCK_MONOTONIC), gap = now - last;
        last = now;
        ran += gap < 200e-6 ? gap : 0;
        taken += gap > 1e-6 && gap < 200e-6 ? gap : 0;
    }
    return taken / ran;
}

static void *measure(void *value) {
    *(double *)value = interrupted_share(*(double *)value);
    return NULL;
}

double on_a_worker(double value, int caller_runs) {
    pthread_t thread;
    pthread_create(&thread, NULL, measure, &value);
    if (caller_runs)
        interrupted_share(value);
    pthread_join(thread, NULL);
    return value;
}
