#include "cpython/code_cache.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "os/page_cache.h"

/* Past either limit the copies of living code are dropped, and made again on demand. */
#define LIVING_MAX 16384
#define LIVING_BYTES_MAX (8 * 1024 * 1024)

struct freed_code {
    struct freed_code *next;
    uint64_t address;
    int64_t died_ns;
    struct pc_code *code; /* may be NULL */
    uint32_t earlier;     /* the previous one at this address, counted from 1 */
};

uint8_t pc_code_marks[PC_CODE_MARKS];
static struct freed_code *_Atomic newly_freed;

static struct cache {
    struct pc_table living_index, freed_index; /* address -> position, counted from 1 */
    struct pc_buffer living;                   /* struct pc_code *, NULL once it has died */
    struct pc_buffer freed;                    /* struct freed_code, oldest first */
    size_t living_bytes;
} cache;

#define LIVING ((struct pc_code **)cache.living.bytes)
#define LIVING_COUNT (cache.living.size / sizeof(struct pc_code *))
#define FREED ((struct freed_code *)cache.freed.bytes)
#define FREED_COUNT (cache.freed.size / sizeof(struct freed_code))

void pc_code_will_be_freed(uint64_t address) {
    if (!__atomic_load_n(pc_code_mark_of(address), __ATOMIC_RELAXED))
        return;
    struct freed_code *freed = malloc(sizeof *freed);
    if (!freed)
        return;
    *freed = (struct freed_code){.next = newly_freed,
                                 .address = address,
                                 .died_ns = pc_now(),
                                 .code = pc_code_copy(address, pc_read_directly)};
    while (!atomic_compare_exchange_weak(&newly_freed, &freed->next, freed)) {
    }
}

static void add_freed(struct freed_code freed) {
    freed.earlier = pc_table_get(&cache.freed_index, freed.address, 0);
    if (pc_buffer_add(&cache.freed, &freed, sizeof freed))
        pc_table_put(&cache.freed_index, freed.address, 0, (uint32_t)FREED_COUNT);
    else
        free(freed.code);
}

void pc_codes_collect_freed(void) {
    struct freed_code *newest = atomic_exchange(&newly_freed, NULL), *oldest = NULL;
    for (struct freed_code *next; newest; oldest = newest, newest = next) {
        next = newest->next;
        newest->next = oldest;
    }
    for (struct freed_code *next; oldest; oldest = next) {
        next = oldest->next;
        uint32_t position = pc_table_get(&cache.living_index, oldest->address, 0);
        if (position && LIVING[position - 1]) {
            free(oldest->code);
            oldest->code = LIVING[position - 1];
            LIVING[position - 1] = NULL;
        }
        add_freed(*oldest);
        free(oldest);
    }
}

static struct freed_code *first_freed_after(uint64_t address, int64_t time_ns) {
    struct freed_code *found = NULL;
    uint32_t position = pc_table_get(&cache.freed_index, address, 0);
    for (; position && FREED[position - 1].died_ns >= time_ns; position = found->earlier)
        found = &FREED[position - 1];
    return found;
}

static struct pc_code *add_living(struct pc_code *code) {
    if (!pc_buffer_add(&cache.living, &code, sizeof code)) {
        free(code);
        return NULL;
    }
    pc_table_put(&cache.living_index, code->address, 0, (uint32_t)LIVING_COUNT);
    cache.living_bytes += code->text_size + code->table_size + code->bytecode_size;
    return code;
}

static struct pc_page_cache pages;

static bool read_cached(uint64_t address, void *out, size_t size) {
    return pc_page_cache_read(&pages, address, out, size);
}

struct pc_code *pc_code_at(uint64_t address, int64_t time_ns) {
    struct freed_code *freed = first_freed_after(address, time_ns);
    if (freed)
        return freed->code;
    uint32_t position = pc_table_get(&cache.living_index, address, 0);
    if (position && LIVING[position - 1])
        return LIVING[position - 1];

    pc_page_cache_clear(&pages, pc_safe_read);
    bool is_freed = pc_code_looks_freed(address, read_cached);
    struct pc_code *code = is_freed ? NULL : pc_code_copy(address, read_cached);
    /* The object may have been freed during that read. It leaves its dated copy before any of it
     * changes, so if there is none now, what was read is good. */
    pc_codes_collect_freed();
    freed = first_freed_after(address, time_ns);
    if (freed) {
        free(code);
        return freed->code;
    }
    return code ? add_living(code) : NULL;
}

static void drop_living(void) {
    for (size_t i = 0; i < LIVING_COUNT; i++)
        free(LIVING[i]);
    pc_buffer_clear(&cache.living);
    pc_table_clear(&cache.living_index);
    cache.living_bytes = 0;
}

void pc_codes_end_pass(int64_t horizon_ns) {
    struct pc_buffer old = cache.freed;
    cache.freed = (struct pc_buffer){0};
    pc_table_clear(&cache.freed_index);
    for (size_t i = 0; i < old.size / sizeof(struct freed_code); i++) {
        struct freed_code freed = ((struct freed_code *)old.bytes)[i];
        if (freed.died_ns < horizon_ns)
            free(freed.code);
        else
            add_freed(freed);
    }
    pc_buffer_clear(&old);
    if (LIVING_COUNT > LIVING_MAX || cache.living_bytes > LIVING_BYTES_MAX)
        drop_living();
}

void pc_codes_clear(void) {
    for (size_t i = 0; i < PC_CODE_MARKS; i++)
        __atomic_store_n(&pc_code_marks[i], 0, __ATOMIC_RELAXED);
    pc_codes_collect_freed();
    pc_codes_end_pass(INT64_MAX);
    drop_living();
}

PC_RESET_AFTER_FORK(codes) {
    memset(pc_code_marks, 0, sizeof pc_code_marks);
    newly_freed = NULL;
    cache = (struct cache){0};
}
