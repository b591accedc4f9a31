/* Blocking calls that do not retry. Built with frame pointers. */
#define _GNU_SOURCE
#include <alloca.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define KEEP_FRAME __attribute__((noinline))
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")

/* Returns how many of the calls were interrupted. */
int count_interruptions(int calls) {
    int ends[2], epoll = epoll_create1(0), interrupted = 0;
    if (pipe(ends))
        return -1;
    struct epoll_event event = {.events = EPOLLIN};
    struct pollfd source = {ends[0], POLLIN, 0};
    struct timespec moment = {0, 1000};
    epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event);
    for (int i = 0; i < calls; i++) {
        for (volatile int spin = 0; spin < 3000; spin++) {
        }
        int result = i % 100 == 0 ? epoll_wait(epoll, &event, 1, 1)
                     : i % 2      ? ppoll(&source, 1, &moment, NULL)
                                  : nanosleep(&moment, NULL);
        interrupted += result < 0 && errno == EINTR;
    }
    close(ends[0]), close(ends[1]), close(epoll);
    return interrupted;
}

KEEP_FRAME void fixed_frame(int milliseconds) {
    volatile char room[200];
    room[0] = 0;
    poll(NULL, 0, milliseconds);
    room[1] = room[0];
}

KEEP_FRAME void calls_fixed_frame(int milliseconds) {
    fixed_frame(milliseconds);
    NO_TAIL_CALL();
}

/* The room that it grows by is full of frame records that lead to its caller's caller. */
KEEP_FRAME void growing_frame(int milliseconds) {
    void **record = __builtin_frame_address(0), **callers = record[0];
    poll(NULL, 0, 0); /* so that the first instructions show nothing of the growth */
    void *volatile *room = alloca(16 * (size_t)milliseconds);
    for (int i = 0; i < 2 * milliseconds; i++)
        room[i] = callers[i % 2];
    poll(NULL, 0, milliseconds);
    NO_TAIL_CALL();
}

KEEP_FRAME void calls_growing_frame(int milliseconds) {
    growing_frame(milliseconds);
    NO_TAIL_CALL();
}

KEEP_FRAME void *native_sleeper(void *milliseconds) {
    calls_fixed_frame(*(int *)milliseconds);
    NO_TAIL_CALL();
    return NULL;
}

void sleep_on_a_native_thread(int milliseconds) {
    pthread_t thread;
    pthread_create(&thread, NULL, native_sleeper, &milliseconds);
    pthread_join(thread, NULL);
}
