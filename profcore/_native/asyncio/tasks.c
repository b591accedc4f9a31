#include "asyncio/tasks.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "asyncio/queue.h"
#include "base/clock.h"
#include "base/fork_reset.h"
#include "capture/task_tag.h"

#define BUCKETS 16384
/* A stack shows this many of the tasks that wait for its own, one through the other. */
#define AWAITERS_MAX 32
#define SWEEP_INTERVAL PC_SECOND
#define SWEEP_INTERVAL_PER_TASK (500 * PC_MICROSECOND)
#define SWEEP_INTERVAL_MAX (20 * PC_SECOND)
#define STEP_INTERVAL (25 * PC_MILLISECOND)

struct task {
    struct task *next; /* in its bucket */
    uint64_t address, number;
    uint32_t scope, inherited_scope;
    int tid;
    bool running, name_written;
    int64_t name_hash, waits_since_ns; /* 0: no wait is known */
    struct pc_buffer name, chain;
    /* While a task waits for others, their time stands for its own, under its chain. */
    struct task *awaiter, *first_awaited, *next_awaited, **link_to_this;
};

/* A thread that has run a task. */
struct runner {
    struct pc_task_tag tag; /* first, so that the thread's key leads to both */
    struct runner *next;
    int tid;
    struct task *current, *adopted;
    int64_t noted_ns;
};

static struct task *buckets[BUCKETS];
static struct registry {
    pthread_mutex_t lock;
    struct runner *runners;
    uint64_t last_number;
    int64_t count, swept_ns, wall_since_ns; /* 0 outside wall mode */
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void unlock(pthread_mutex_t **lock) {
    pthread_mutex_unlock(*lock);
}

/* Holds the lock until the end of the block. */
#define LOCKED                                                                                     \
    pthread_mutex_t *held __attribute__((cleanup(unlock))) = &registry.lock;                       \
    pthread_mutex_lock(held)

#define CHAIN(task) ((const struct pc_await *)(task)->chain.bytes)
#define DEPTH(task) ((task)->chain.size / sizeof(struct pc_await))

static struct task **place_of(uint64_t address) {
    struct task **place = &buckets[pc_hash(address, 0) % BUCKETS];
    while (*place && (*place)->address != address)
        place = &(*place)->next;
    return place;
}

static struct task *find_or_add(uint64_t address) {
    struct task **place = place_of(address);
    if (!*place && (*place = malloc(sizeof **place))) {
        **place = (struct task){.address = address, .number = ++registry.last_number};
        registry.count++;
    }
    return *place;
}

static uint64_t tag_of(const struct task *task) {
    return task->number << PC_SCOPE_BITS | task->scope;
}

static void write_name(struct task *task) {
    if (!task->name_written)
        pc_spool_add(PC_RECORD_TASK, &task->number, sizeof task->number, task->name.bytes,
                     task->name.size);
    task->name_written = true;
}

static void queue(struct task *task, struct pc_spooled_sample sample) {
    sample.task = tag_of(task);
    write_name(task);
    pc_task_queue_begin(sample, task->tid);
    if (sample.kind == PC_SAMPLE_AWAIT)
        pc_task_queue_add(CHAIN(task), DEPTH(task));
    for (int i = 0; i < AWAITERS_MAX && (task = task->awaiter); i++)
        pc_task_queue_add(CHAIN(task), DEPTH(task));
}

/* Records the wait so far, and lets it go on from `now`. */
static void cut_wait(struct task *task, int64_t now, bool exact) {
    if (!task->waits_since_ns)
        return;
    int64_t wait_ns = now - PC_MAX(task->waits_since_ns, registry.wall_since_ns);
    task->waits_since_ns = now;
    if (!registry.wall_since_ns || task->first_awaited || wait_ns <= 0)
        return;
    int64_t weight_ns = exact || task->scope ? wait_ns : pc_task_wait_weight(wait_ns, now);
    if (weight_ns)
        queue(task, (struct pc_spooled_sample){.time_ns = now,
                                               .amount = weight_ns,
                                               .cpu_ns = weight_ns == wait_ns ? now - wait_ns : now,
                                               .kind = PC_SAMPLE_AWAIT});
}

static void cut_waits_under(struct task *task, int64_t now, int levels) {
    cut_wait(task, now, false);
    for (task = levels ? task->first_awaited : NULL; task; task = task->next_awaited)
        cut_waits_under(task, now, levels - 1);
}

static void unlink_from_awaiter(struct task *task, int64_t now) {
    if (!task->awaiter)
        return;
    cut_waits_under(task, now, AWAITERS_MAX);
    cut_wait(task->awaiter, now, false);
    if ((*task->link_to_this = task->next_awaited))
        task->next_awaited->link_to_this = task->link_to_this;
    task->awaiter = NULL;
}

static void link_to_awaiter(struct task *task, struct task *awaiter, int64_t now) {
    /* A scope that holds the awaiter alone would lose its time. */
    if (task->awaiter || (awaiter->scope && task->inherited_scope != awaiter->scope))
        return;
    const struct task *above = awaiter;
    for (int i = 0; above && i < AWAITERS_MAX; i++, above = above->awaiter)
        if (above == task)
            return;
    cut_waits_under(task, now, AWAITERS_MAX);
    task->awaiter = awaiter;
    if ((task->next_awaited = awaiter->first_awaited))
        task->next_awaited->link_to_this = &task->next_awaited;
    *(task->link_to_this = &awaiter->first_awaited) = task;
}

static void end_wait(struct task *task) {
    if (!task->waits_since_ns)
        return;
    int64_t now = pc_now();
    cut_wait(task, now, false);
    while (task->first_awaited)
        unlink_from_awaiter(task->first_awaited, now);
    task->waits_since_ns = 0;
}

/* Tells what the samples of the present step belong to. */
static void note_step(struct runner *runner) {
    struct task *task = runner->current;
    runner->tag.sampled = false;
    runner->noted_ns = pc_now();
    write_name(task);
    if (registry.wall_since_ns)
        queue(task,
              (struct pc_spooled_sample){.time_ns = runner->noted_ns, .kind = PC_SAMPLE_STEP});
}

static void run(struct runner *runner, struct task *task) {
    uint64_t tag = task ? tag_of(task) | (task == runner->adopted ? PC_TASK_ADOPTED : 0) : 0;
    atomic_store_explicit(&runner->tag.value, 0, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (runner->current && runner->tag.sampled)
        note_step(runner);
    runner->current = task;
    atomic_store_explicit(&runner->tag.value, tag, memory_order_release);
}

static void drop_runner(void *runner) {
    LOCKED;
    struct runner **place = &registry.runners;
    while (*place && *place != runner)
        place = &(*place)->next;
    if (*place)
        *place = (*place)->next;
    free(runner);
}

static struct runner *own_runner(void) {
    struct runner *runner = (struct runner *)pc_own_task_tag();
    if (!runner && pc_has_task_key && (runner = malloc(sizeof *runner))) {
        *runner = (struct runner){.next = registry.runners, .tid = pc_tid()};
        registry.runners = runner;
        pthread_setspecific(pc_task_key, runner);
    }
    return runner;
}

void pc_tasks_start(void) {
    LOCKED;
    if (!pc_has_task_key)
        pc_has_task_key = pthread_key_create(&pc_task_key, drop_runner) == 0;
}

static void remove_task(struct task **place) {
    struct task *task = *place;
    for (struct runner *runner = registry.runners; runner; runner = runner->next) {
        if (runner->current == task)
            run(runner, NULL);
        if (runner->adopted == task)
            runner->adopted = NULL;
    }
    end_wait(task);
    if (task->awaiter)
        unlink_from_awaiter(task, pc_now());
    *place = task->next;
    registry.count--;
    pc_buffer_clear(&task->name);
    pc_buffer_clear(&task->chain);
    free(task);
}

void pc_tasks_stop(void) {
    LOCKED;
    for (struct runner *runner = registry.runners; runner; runner = runner->next)
        runner->tag.sampled = false;
    for (size_t i = 0; registry.count && i < BUCKETS; i++)
        while (buckets[i])
            remove_task(&buckets[i]);
}

void pc_task_freed(uint64_t address) {
    LOCKED;
    struct task **place = place_of(address);
    if (*place)
        remove_task(place);
}

void pc_task_created(uint64_t address) {
    LOCKED;
    struct runner *runner = own_runner();
    struct task *task = find_or_add(address);
    if (task && runner && runner->current)
        task->scope = task->inherited_scope = runner->current->scope;
}

bool pc_task_is_named(uint64_t address, int64_t hash) {
    LOCKED;
    const struct task *task = *place_of(address);
    return task && task->name_hash == hash;
}

void pc_task_name(uint64_t address, int64_t hash, const char *name, size_t size) {
    LOCKED;
    struct task *task = find_or_add(address);
    if (!task)
        return;
    bool was_written = task->name_written;
    task->name_hash = hash;
    task->name.size = task->name_written = 0;
    pc_buffer_add(&task->name, name, size);
    if (was_written)
        write_name(task);
}

uint64_t pc_task_enter(uint64_t address, bool adopt) {
    LOCKED;
    struct runner *runner = own_runner();
    struct task *task = find_or_add(address);
    if (!runner || !task)
        return 0;
    uint64_t previous = runner->current ? runner->current->address : 0;
    if (adopt && previous != address)
        runner->adopted = task;
    end_wait(task);
    task->running = true;
    task->tid = runner->tid;
    run(runner, task);
    return previous;
}

void pc_task_leave(uint64_t previous) {
    LOCKED;
    struct runner *runner = own_runner();
    if (!runner || !runner->current)
        return;
    if (runner->adopted == runner->current)
        runner->adopted = NULL;
    runner->current->running = false;
    run(runner, previous ? *place_of(previous) : NULL);
}

uint64_t pc_task_adopted(void) {
    struct runner *runner = (struct runner *)pc_own_task_tag();
    if (!runner || !(runner->tag.value & PC_TASK_ADOPTED))
        return 0;
    LOCKED;
    return runner->adopted ? runner->adopted->address : 0;
}

void pc_task_rests(uint64_t address, const struct pc_task_rest *rest) {
    LOCKED;
    struct runner *runner = own_runner();
    struct task *task = find_or_add(address);
    if (!runner || !task || task->running || task->waits_since_ns)
        return;
    task->tid = task->tid ? task->tid : rest->tid ? rest->tid : runner->tid;
    task->waits_since_ns = pc_now();
    task->chain.size = 0;
    pc_buffer_add(&task->chain, rest->chain, rest->depth * sizeof *rest->chain);
    const uint64_t *awaited = (const uint64_t *)rest->awaited.bytes;
    for (size_t i = 0; i < rest->awaited.size / sizeof *awaited; i++) {
        struct task *other = find_or_add(awaited[i]);
        if (other)
            link_to_awaiter(other, task, task->waits_since_ns);
    }
}

uint32_t pc_task_set_scope(uint64_t address, int64_t expected, uint32_t token) {
    LOCKED;
    struct task *task = *place_of(address);
    uint32_t before = task ? task->scope : 0;
    if (!task || (expected >= 0 && expected != before))
        return before;
    cut_wait(task, pc_now(), true);
    task->scope = token;
    for (struct runner *runner = registry.runners; runner; runner = runner->next)
        if (runner->current == task)
            run(runner, task);
    return before;
}

uint64_t pc_task_sample_other(int tid) {
    LOCKED;
    struct runner *runner = registry.runners;
    while (runner && runner->tid != tid)
        runner = runner->next;
    return pc_task_tag_sample(runner ? &runner->tag : NULL);
}

void pc_tasks_set_wall(bool wall) {
    LOCKED;
    registry.swept_ns = registry.wall_since_ns = wall ? pc_now() : 0;
}

void pc_tasks_sweep(bool all) {
    LOCKED;
    int64_t now = pc_now();
    for (struct runner *runner = registry.runners; runner; runner = runner->next)
        if (runner->current && (all || now - runner->noted_ns > STEP_INTERVAL))
            note_step(runner);
    int64_t interval_ns = SWEEP_INTERVAL + registry.count * SWEEP_INTERVAL_PER_TASK;
    bool due = all || now - registry.swept_ns > PC_MIN(interval_ns, SWEEP_INTERVAL_MAX);
    if (!due || !registry.count || !registry.wall_since_ns)
        return;
    registry.swept_ns = now;
    for (size_t i = 0; i < BUCKETS; i++)
        for (struct task *task = buckets[i]; task; task = task->next)
            if (all || now - task->waits_since_ns > SWEEP_INTERVAL)
                cut_wait(task, now, true);
}

struct pc_buffer pc_tasks_take_queue(void) {
    LOCKED;
    return pc_task_queue_take();
}

PC_RESET_AFTER_FORK(tasks) {
    if (pc_has_task_key) {
        pthread_setspecific(pc_task_key, NULL);
        memset(buckets, 0, sizeof buckets);
    }
    registry = (struct registry){.lock = PTHREAD_MUTEX_INITIALIZER};
    pc_task_queue_take();
}
