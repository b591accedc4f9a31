/* Preloaded, it puts the time of day back by a day while the file TEST_STEP exists. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = (int)syscall(SYS_clock_gettime, clock, now), error = errno;
    if (clock == CLOCK_REALTIME && access(TEST_STEP, F_OK) == 0)
        now->tv_sec -= 86400;
    errno = error;
    return result;
}
