#include "asyncio/tasks.h"

#include <pthread.h>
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

/* A scope lasts while a task is in it, or in one that was opened inside it. */
struct scope {
    struct scope *outer;
    uint32_t token;
    size_t users;
};

struct task {
    struct task *next; /* in its bucket */
    uint64_t address, number;
    uint32_t scope, inherited_scope;
    struct scope *held_scope;
    int tid;
    bool running;
    uint64_t name_written_in;          /* the registry's `naming` at that time, or 0 */
    int64_t name_hash, waits_since_ns; /* 0: no wait is known */
    int64_t suspended_ns;
    struct pc_buffer name, chain, labels;
    /* A task that awaits others records no wait of its own. They record theirs, with its chain
     * above their own, so that no time counts twice. */
    struct task *awaiter, *first_awaited, *next_awaited, **link_to_this;
};

/* A thread that has run a task. */
struct task_thread {
    struct pc_task_tag tag; /* first, so that the thread's key leads to both */
    struct task_thread *next;
    int tid;
    struct task *current, *adopted;
    int64_t step_written_ns;
    /* Of the task in its last sampled step, which may have ended: wall time can still go to it. */
    uint64_t sampled_number;
    struct pc_buffer sampled_name;
};

static struct task *buckets[BUCKETS];
static struct registry {
    pthread_mutex_t lock;
    struct task_thread *threads;
    uint64_t last_number;
    uint64_t naming;                        /* counts up when all names have to be written again */
    int64_t count, swept_ns, wall_since_ns; /* 0 outside wall mode */
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER, .naming = 1};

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
    if (task->name_written_in != registry.naming)
        pc_spool_add(PC_RECORD_TASK, &task->number, sizeof task->number, task->name.bytes,
                     task->name.size);
    task->name_written_in = registry.naming;
}

static struct scope *hold_scope(struct scope *scope) {
    if (scope)
        scope->users++;
    return scope;
}

static void release_scope(struct scope *scope) {
    for (struct scope *outer; scope && !--scope->users; scope = outer) {
        if ((outer = scope->outer)) {
            /* Once more, as its last samples may fall into a segment that begins just now. */
            struct pc_spooled_scope record = {scope->token, outer->token};
            pc_spool_add(PC_RECORD_TASK_SCOPE, &record, sizeof record, NULL, 0);
            pc_retire((struct pc_standing_key){PC_RECORD_TASK_SCOPE, scope->token});
        }
        free(scope);
    }
}

static void open_scope(struct task *task, uint32_t token) {
    struct scope *scope = malloc(sizeof *scope);
    if (!scope)
        return;
    *scope = (struct scope){task->held_scope, token, 1};
    task->held_scope = scope;
    struct pc_spooled_scope record = {token, task->scope};
    if (scope->outer)
        pc_stand((struct pc_standing_key){PC_RECORD_TASK_SCOPE, token}, false, PC_RECORD_TASK_SCOPE,
                 &record, sizeof record, NULL, 0);
}

static void close_scope(struct task *task) {
    struct scope *scope = task->held_scope;
    if (scope && scope->token == task->scope) {
        task->held_scope = hold_scope(scope->outer);
        release_scope(scope);
    }
}

static void queue(struct task *task, struct pc_spooled_sample sample) {
    sample.task = tag_of(task);
    write_name(task);
    bool waits = sample.kind != PC_SAMPLE_STEP;
    pc_task_queue_begin(sample, task->tid, waits ? task->labels : (struct pc_buffer){0});
    if (waits)
        pc_task_queue_add(CHAIN(task), DEPTH(task));
    int awaiters = sample.kind == PC_SAMPLE_DUMP_TASK ? 0 : AWAITERS_MAX;
    for (int i = 0; i < awaiters && (task = task->awaiter); i++)
        pc_task_queue_add(CHAIN(task), DEPTH(task));
}

/* Records the wait so far, and lets it go on from `now`. */
static void record_wait(struct task *task, int64_t now, bool exact) {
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

static void record_waits_under(struct task *task, int64_t now, int levels) {
    record_wait(task, now, false);
    for (task = levels ? task->first_awaited : NULL; task; task = task->next_awaited)
        record_waits_under(task, now, levels - 1);
}

static void unlink_from_awaiter(struct task *task, int64_t now) {
    if (!task->awaiter)
        return;
    record_waits_under(task, now, AWAITERS_MAX);
    record_wait(task->awaiter, now, false);
    if ((*task->link_to_this = task->next_awaited))
        task->next_awaited->link_to_this = task->link_to_this;
    task->awaiter = NULL;
}

static void link_to_awaiter(struct task *task, struct task *awaiter, int64_t now) {
    /* If the awaiter is in a scope and this task is not, linking them would take the time out of
     * it. */
    if (task->awaiter || (awaiter->scope && task->inherited_scope != awaiter->scope))
        return;
    const struct task *above = awaiter;
    for (int i = 0; above && i < AWAITERS_MAX; i++, above = above->awaiter)
        if (above == task)
            return;
    record_waits_under(task, now, AWAITERS_MAX);
    task->awaiter = awaiter;
    if ((task->next_awaited = awaiter->first_awaited))
        task->next_awaited->link_to_this = &task->next_awaited;
    *(task->link_to_this = &awaiter->first_awaited) = task;
}

static void end_wait(struct task *task) {
    if (!task->waits_since_ns)
        return;
    int64_t now = pc_now();
    record_wait(task, now, false);
    while (task->first_awaited)
        unlink_from_awaiter(task->first_awaited, now);
    task->waits_since_ns = 0;
}

/* Writes what the present step's samples need: the task's name and, in wall mode, its awaiters. */
static void write_step(struct task_thread *thread) {
    struct task *task = thread->current;
    thread->tag.sampled = false;
    thread->step_written_ns = pc_now();
    write_name(task);
    if (!registry.wall_since_ns)
        return;
    queue(task,
          (struct pc_spooled_sample){.time_ns = thread->step_written_ns, .kind = PC_SAMPLE_STEP});
    thread->sampled_number = task->number;
    thread->sampled_name.size = 0;
    pc_buffer_add(&thread->sampled_name, task->name.bytes, task->name.size);
}

static void set_current(struct task_thread *thread, struct task *task) {
    /* The tag is 0 meanwhile, so that no sample takes the old task after `sampled` was read. */
    uint64_t tag = task ? tag_of(task) | (task == thread->adopted ? PC_TASK_ADOPTED : 0) : 0;
    atomic_store_explicit(&thread->tag.value, 0, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (thread->current && thread->tag.sampled)
        write_step(thread);
    thread->current = task;
    atomic_store_explicit(&thread->tag.value, tag, memory_order_release);
}

static void drop_thread(void *thread) {
    LOCKED;
    struct task_thread **place = &registry.threads;
    while (*place && *place != thread)
        place = &(*place)->next;
    if (*place)
        *place = (*place)->next;
    pc_buffer_clear(&((struct task_thread *)thread)->sampled_name);
    free(thread);
}

static struct task_thread *own_thread(void) {
    struct task_thread *thread = (struct task_thread *)pc_own_task_tag();
    if (!thread && pc_has_task_key && (thread = malloc(sizeof *thread))) {
        *thread = (struct task_thread){.next = registry.threads, .tid = pc_tid()};
        registry.threads = thread;
        pthread_setspecific(pc_task_key, thread);
    }
    return thread;
}

void pc_tasks_start(void) {
    LOCKED;
    if (!pc_has_task_key)
        pc_has_task_key = pthread_key_create(&pc_task_key, drop_thread) == 0;
}

static void remove_task(struct task **place) {
    struct task *task = *place;
    for (struct task_thread *thread = registry.threads; thread; thread = thread->next) {
        if (thread->current == task)
            set_current(thread, NULL);
        if (thread->adopted == task)
            thread->adopted = NULL;
    }
    end_wait(task);
    if (task->awaiter)
        unlink_from_awaiter(task, pc_now());
    *place = task->next;
    registry.count--;
    release_scope(task->held_scope);
    pc_buffer_clear(&task->name);
    pc_buffer_clear(&task->chain);
    pc_buffer_clear(&task->labels);
    free(task);
}

void pc_tasks_stop(void) {
    LOCKED;
    for (struct task_thread *thread = registry.threads; thread; thread = thread->next)
        thread->tag.sampled = false;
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
    struct task_thread *thread = own_thread();
    struct task *task = find_or_add(address);
    if (!task || !thread || !thread->current)
        return;
    struct scope *inherited = hold_scope(thread->current->held_scope);
    release_scope(task->held_scope);
    task->held_scope = inherited;
    task->scope = task->inherited_scope = thread->current->scope;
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
    bool was_written = task->name_written_in;
    task->name_hash = hash;
    task->name.size = task->name_written_in = 0;
    pc_buffer_add(&task->name, name, size);
    if (was_written)
        write_name(task);
}

uint64_t pc_task_enter(uint64_t address, bool adopt) {
    LOCKED;
    struct task_thread *thread = own_thread();
    struct task *task = find_or_add(address);
    if (!thread || !task)
        return 0;
    uint64_t previous = thread->current ? thread->current->address : 0;
    if (adopt && previous != address)
        thread->adopted = task;
    end_wait(task);
    task->running = true;
    task->tid = thread->tid;
    set_current(thread, task);
    return previous;
}

void pc_task_leave(uint64_t previous) {
    LOCKED;
    struct task_thread *thread = own_thread();
    if (!thread || !thread->current)
        return;
    if (thread->adopted == thread->current)
        thread->adopted = NULL;
    thread->current->running = false;
    set_current(thread, previous ? *place_of(previous) : NULL);
}

uint64_t pc_task_adopted(void) {
    struct task_thread *thread = (struct task_thread *)pc_own_task_tag();
    if (!thread || !(thread->tag.value & PC_TASK_ADOPTED))
        return 0;
    LOCKED;
    return thread->adopted ? thread->adopted->address : 0;
}

void pc_task_suspended(uint64_t address, const struct pc_suspension *suspension) {
    LOCKED;
    struct task_thread *thread = own_thread();
    struct task *task = find_or_add(address);
    if (!thread || !task || task->running || task->waits_since_ns)
        return;
    task->tid = task->tid ? task->tid : suspension->tid ? suspension->tid : thread->tid;
    task->suspended_ns = task->waits_since_ns = pc_now();
    task->chain.size = task->labels.size = 0;
    if (pc_buffer_reserve(&task->labels, suspension->labels.size) &&
        pc_labels_copy(&suspension->labels, task->labels.bytes))
        task->labels.size = suspension->labels.size;
    pc_buffer_add(&task->chain, suspension->chain, suspension->depth * sizeof *suspension->chain);
    const uint64_t *awaited = (const uint64_t *)suspension->awaited.bytes;
    for (size_t i = 0; i < suspension->awaited.size / sizeof *awaited; i++) {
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
    record_wait(task, pc_now(), true);
    if (expected < 0)
        open_scope(task, token);
    else
        close_scope(task);
    task->scope = token;
    for (struct task_thread *thread = registry.threads; thread; thread = thread->next)
        if (thread->current == task)
            set_current(thread, task);
    return before;
}

static struct pc_task_tag *find_tag(int tid) {
    struct task_thread *thread = registry.threads;
    while (thread && thread->tid != tid)
        thread = thread->next;
    return thread ? &thread->tag : NULL;
}

uint64_t pc_task_sample_other(int tid) {
    LOCKED;
    return pc_task_tag_sample(find_tag(tid));
}

uint64_t pc_task_tag_of(int tid) {
    LOCKED;
    struct pc_task_tag *tag = find_tag(tid);
    return tag ? (uint64_t)&tag->value : 0;
}

void pc_tasks_set_wall(bool wall) {
    LOCKED;
    registry.swept_ns = registry.wall_since_ns = wall ? pc_now() : 0;
}

void pc_tasks_sweep(bool all) {
    LOCKED;
    int64_t now = pc_now();
    for (struct task_thread *thread = registry.threads; thread; thread = thread->next)
        if (thread->current && (all || now - thread->step_written_ns > STEP_INTERVAL))
            write_step(thread);
    int64_t interval_ns = SWEEP_INTERVAL + registry.count * SWEEP_INTERVAL_PER_TASK;
    bool due = all || now - registry.swept_ns > PC_MIN(interval_ns, SWEEP_INTERVAL_MAX);
    if (!due || !registry.count || !registry.wall_since_ns)
        return;
    registry.swept_ns = now;
    for (size_t i = 0; i < BUCKETS; i++)
        for (struct task *task = buckets[i]; task; task = task->next)
            if (all || now - task->waits_since_ns > SWEEP_INTERVAL)
                record_wait(task, now, true);
}

void pc_tasks_dump(void) {
    LOCKED;
    int64_t now = pc_now();
    for (size_t i = 0; registry.count && i < BUCKETS; i++)
        for (struct task *task = buckets[i]; task; task = task->next)
            if (task->waits_since_ns)
                queue(task, (struct pc_spooled_sample){
                                .time_ns = now,
                                .cpu_ns = task->suspended_ns,
                                .detail = task->awaiter ? task->awaiter->number : 0,
                                .kind = PC_SAMPLE_DUMP_TASK});
}

void pc_tasks_forget_names(void) {
    LOCKED;
    registry.naming++;
}

void pc_tasks_write_sampled_names(void) {
    LOCKED;
    for (struct task_thread *thread = registry.threads; thread; thread = thread->next) {
        if (thread->sampled_number && registry.wall_since_ns)
            pc_spool_add(PC_RECORD_TASK, &thread->sampled_number, sizeof thread->sampled_number,
                         thread->sampled_name.bytes, thread->sampled_name.size);
        if (thread->current)
            write_name(thread->current);
    }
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
    registry = (struct registry){.lock = PTHREAD_MUTEX_INITIALIZER, .naming = 1};
    pc_task_queue_take();
}
