/* OpenMP: one thread of two works, while the other has nothing to do but wait for it. */
#include <omp.h>
#include <time.h>

__attribute__((noinline)) void crunch(double seconds) {
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (volatile int i = 0; i < 100000; i++) {
        }
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while (now.tv_sec - start.tv_sec + (now.tv_nsec - start.tv_nsec) / 1e9 < seconds);
}

void lopsided(int busy_thread, double seconds) {
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == busy_thread)
        crunch(seconds);
}
