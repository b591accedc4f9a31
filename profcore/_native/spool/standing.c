#include "spool/standing.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/fork_reset.h"

#define BUCKETS 8192
/* A thread with the GIL may be waiting for the lock. */
#define TAKEN_AT_ONCE 256

struct entry {
    struct entry *next_in_bucket, *previous, *next;
    struct pc_standing_key key;
    uint32_t kind, size;
    bool was_taken;
    uint8_t payload[];
};

static struct standing {
    pthread_mutex_t lock;
    struct entry **buckets;
    /* One list: the written entries, then from `unwritten` on the others. */
    struct entry *first, *last, *unwritten;
} standing = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct entry **place_of(struct pc_standing_key key) {
    struct entry **place = &standing.buckets[pc_hash(key.number, key.space) % BUCKETS];
    while (*place && ((*place)->key.number != key.number || (*place)->key.space != key.space))
        place = &(*place)->next_in_bucket;
    return place;
}

static void remove_entry(struct entry **place) {
    struct entry *entry = *place;
    if (!entry)
        return;
    *place = entry->next_in_bucket;
    *(entry->previous ? &entry->previous->next : &standing.first) = entry->next;
    *(entry->next ? &entry->next->previous : &standing.last) = entry->previous;
    if (standing.unwritten == entry)
        standing.unwritten = entry->next;
    free(entry);
}

static void insert_entry(struct entry *entry, bool is_written) {
    struct entry **place = place_of(entry->key);
    remove_entry(place);
    entry->next_in_bucket = *place;
    *place = entry;
    entry->next = is_written ? standing.unwritten : NULL;
    entry->previous = entry->next ? entry->next->previous : standing.last;
    *(entry->previous ? &entry->previous->next : &standing.first) = entry;
    *(entry->next ? &entry->next->previous : &standing.last) = entry;
    if (!is_written && !standing.unwritten)
        standing.unwritten = entry;
}

void pc_stand(struct pc_standing_key key, bool is_written, uint32_t kind, const void *head,
              size_t head_size, const void *tail, size_t tail_size) {
    struct entry *entry = malloc(sizeof *entry + head_size + tail_size);
    if (!entry)
        return;
    *entry = (struct entry){.key = key, .kind = kind, .size = (uint32_t)(head_size + tail_size)};
    memcpy(entry->payload, head, head_size);
    if (tail_size)
        memcpy(entry->payload + head_size, tail, tail_size);
    pthread_mutex_lock(&standing.lock);
    if (standing.buckets || (standing.buckets = calloc(BUCKETS, sizeof *standing.buckets)))
        insert_entry(entry, is_written);
    else
        free(entry);
    pthread_mutex_unlock(&standing.lock);
}

bool pc_is_standing(struct pc_standing_key key) {
    pthread_mutex_lock(&standing.lock);
    bool stands = standing.buckets && *place_of(key);
    pthread_mutex_unlock(&standing.lock);
    return stands;
}

bool pc_retire(struct pc_standing_key key) {
    pthread_mutex_lock(&standing.lock);
    struct entry **place = standing.buckets ? place_of(key) : NULL;
    bool was_taken = place && *place && (*place)->was_taken;
    if (place)
        remove_entry(place);
    pthread_mutex_unlock(&standing.lock);
    return was_taken;
}

void pc_retire_all(void) {
    pthread_mutex_lock(&standing.lock);
    while (standing.first)
        remove_entry(place_of(standing.first->key));
    pthread_mutex_unlock(&standing.lock);
}

void pc_standing_take(struct pc_buffer *records, bool all) {
    for (int taken = TAKEN_AT_ONCE; taken == TAKEN_AT_ONCE; all = false) {
        size_t offset = records->size;
        pthread_mutex_lock(&standing.lock);
        struct entry *entry = all ? standing.first : standing.unwritten;
        for (taken = 0; entry && taken < TAKEN_AT_ONCE; taken++, entry = entry->next)
            if (!(entry->was_taken =
                      pc_record_append(records, entry->kind, entry->payload, entry->size, NULL, 0)))
                break;
        standing.unwritten = entry;
        pthread_mutex_unlock(&standing.lock);
        pc_records_seal(records, offset);
    }
}

PC_RESET_AFTER_FORK(standing) {
    standing = (struct standing){.lock = PTHREAD_MUTEX_INITIALIZER};
}
