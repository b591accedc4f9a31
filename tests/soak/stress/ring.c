/* Several writers and one reader on a small ring: nothing is lost, repeated, torn or reordered. */
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "capture/ring.h"

#define WRITERS 4

struct message {
    uint32_t writer, number, size;
    uint8_t bytes[];
};

static struct pc_ring ring;
static uint32_t count, received[WRITERS];

static void *write_messages(void *argument) {
    unsigned writer = (unsigned)(uintptr_t)argument, seed = writer;
    for (uint32_t number = 0; number < count;) {
        uint32_t size = (uint32_t)rand_r(&seed) % (number % 16 ? 200 : 30000);
        struct message *message = pc_ring_reserve(&ring, sizeof *message + size);
        if (!message || rand_r(&seed) % 256 == 0)
            sched_yield();
        if (!message)
            continue;
        *message = (struct message){writer, number, size};
        memset(message->bytes, (uint8_t)number, size);
        if (rand_r(&seed) % 8) {
            pc_ring_publish(message);
            number++;
        } else {
            pc_ring_abandon(message);
        }
    }
    return NULL;
}

static void read_message(const void *slot) {
    const struct message *message = slot;
    assert(message->number == received[message->writer]++);
    for (uint32_t i = 0; i < message->size; i += 61)
        assert(message->bytes[i] == (uint8_t)message->number);
}

int main(int argument_count, char **arguments) {
    pthread_t writers[WRITERS];
    size_t total = 0;
    count = (uint32_t)atoi(arguments[argument_count - 1]);
    assert(pc_ring_create(&ring, 512 * 1024));
    for (uintptr_t i = 0; i < WRITERS; i++)
        pthread_create(&writers[i], NULL, write_messages, (void *)i);
    for (; total < WRITERS * count; sched_yield())
        total += pc_ring_drain(&ring, ring.head, read_message);
    for (int i = 0; i < WRITERS; i++)
        pthread_join(writers[i], NULL);
    printf("%zu\n", total);
    return 0;
}
