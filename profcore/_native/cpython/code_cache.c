#include "cpython/code_cache.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "os/safe_read.h"

/* Past either limit the copies of living code are dropped, and made again on demand. */
#define LIVING_MAX 16384
#define LIVING_BYTES_MAX (8 * 1024 * 1024)

struct grave {
    struct grave *next;
    uint64_t address;
    int64_t died_ns;
    struct pc_code *code; /* may be NULL */
    uint32_t earlier;     /* the previous grave at this address, counted from 1 */
};

uint8_t pc_code_watched[PC_WATCH_SLOTS];
static struct grave *_Atomic fresh_graves;

static struct cache {
    struct pc_table living_index, grave_index; /* address -> position, counted from 1 */
    struct pc_buffer living;                   /* struct pc_code *, NULL once it has died */
    struct pc_buffer graves;                   /* struct grave, oldest first */
    size_t living_bytes;
} cache;

#define LIVING ((struct pc_code **)cache.living.bytes)
#define LIVING_COUNT (cache.living.size / sizeof(struct pc_code *))
#define GRAVES ((struct grave *)cache.graves.bytes)
#define GRAVE_COUNT (cache.graves.size / sizeof(struct grave))

void pc_code_dying(uint64_t address) {
    if (!__atomic_load_n(pc_code_watch_slot(address), __ATOMIC_RELAXED))
        return;
    struct grave *grave = malloc(sizeof *grave);
    if (!grave)
        return;
    *grave = (struct grave){.next = fresh_graves,
                            .address = address,
                            .died_ns = pc_now(),
                            .code = pc_code_copy(address, pc_read_directly)};
    while (!atomic_compare_exchange_weak(&fresh_graves, &grave->next, grave)) {
    }
}

static void file_grave(struct grave grave) {
    grave.earlier = pc_table_get(&cache.grave_index, grave.address, 0);
    if (pc_buffer_add(&cache.graves, &grave, sizeof grave))
        pc_table_put(&cache.grave_index, grave.address, 0, (uint32_t)GRAVE_COUNT);
    else
        free(grave.code);
}

static void collect_fresh_graves(void) {
    struct grave *newest = atomic_exchange(&fresh_graves, NULL), *oldest = NULL;
    for (struct grave *next; newest; oldest = newest, newest = next) {
        next = newest->next;
        newest->next = oldest;
    }
    for (struct grave *next; oldest; oldest = next) {
        next = oldest->next;
        uint32_t position = pc_table_get(&cache.living_index, oldest->address, 0);
        if (position && LIVING[position - 1]) {
            free(oldest->code);
            oldest->code = LIVING[position - 1];
            LIVING[position - 1] = NULL;
        }
        file_grave(*oldest);
        free(oldest);
    }
}

void pc_codes_begin_pass(void) {
    collect_fresh_graves();
}

static struct grave *first_grave_after(uint64_t address, int64_t time_ns) {
    struct grave *found = NULL;
    uint32_t position = pc_table_get(&cache.grave_index, address, 0);
    for (; position && GRAVES[position - 1].died_ns >= time_ns; position = found->earlier)
        found = &GRAVES[position - 1];
    return found;
}

static struct pc_code *keep_living(struct pc_code *code) {
    if (!pc_buffer_add(&cache.living, &code, sizeof code)) {
        free(code);
        return NULL;
    }
    pc_table_put(&cache.living_index, code->address, 0, (uint32_t)LIVING_COUNT);
    cache.living_bytes += code->text_size + code->table_size + code->bytecode_size;
    return code;
}

struct pc_code *pc_code_at(uint64_t address, int64_t time_ns) {
    struct grave *grave = first_grave_after(address, time_ns);
    if (grave)
        return grave->code;
    uint32_t position = pc_table_get(&cache.living_index, address, 0);
    if (position && LIVING[position - 1])
        return LIVING[position - 1];

    pc_read_cache_clear();
    bool is_freed = pc_code_looks_freed(address, pc_safe_read_cached);
    struct pc_code *code = is_freed ? NULL : pc_code_copy(address, pc_safe_read_cached);
    /* A grave is dug before the object changes. So without one now, the copy is good. */
    collect_fresh_graves();
    grave = first_grave_after(address, time_ns);
    if (grave) {
        free(code);
        return grave->code;
    }
    return code ? keep_living(code) : NULL;
}

static void drop_living(void) {
    for (size_t i = 0; i < LIVING_COUNT; i++)
        free(LIVING[i]);
    pc_buffer_clear(&cache.living);
    pc_table_clear(&cache.living_index);
    cache.living_bytes = 0;
}

void pc_codes_end_pass(int64_t horizon_ns) {
    struct pc_buffer old = cache.graves;
    cache.graves = (struct pc_buffer){0};
    pc_table_clear(&cache.grave_index);
    for (size_t i = 0; i < old.size / sizeof(struct grave); i++) {
        struct grave grave = ((struct grave *)old.bytes)[i];
        if (grave.died_ns < horizon_ns)
            free(grave.code);
        else
            file_grave(grave);
    }
    pc_buffer_clear(&old);
    if (LIVING_COUNT > LIVING_MAX || cache.living_bytes > LIVING_BYTES_MAX)
        drop_living();
}

void pc_codes_clear(void) {
    for (size_t i = 0; i < PC_WATCH_SLOTS; i++)
        __atomic_store_n(&pc_code_watched[i], 0, __ATOMIC_RELAXED);
    collect_fresh_graves();
    pc_codes_end_pass(INT64_MAX);
    drop_living();
}

PC_RESET_AFTER_FORK(codes) {
    memset(pc_code_watched, 0, sizeof pc_code_watched);
    fresh_graves = NULL;
    cache = (struct cache){0};
}
