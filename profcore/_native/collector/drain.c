#include "collector/drain.h"

#include "asyncio/queue.h"
#include "asyncio/tasks.h"
#include "base/clock.h"
#include "capture/arch.h"
#include "capture/handler.h"
#include "collector/looks.h"
#include "collector/resident.h"
#include "collector/sideband.h"
#include "collector/threads.h"
#include "collector/workers.h"
#include "cpython/code_cache.h"
#include "heap/sampler.h"
#include "stacks/interleave.h"
#include "stacks/mappings.h"
#include "stacks/unwind_cache.h"

/* A signal that lands inside a frame push leaves its time to the thread's next sample. When that
 * happens this often in a row, it is no longer chance, and the sample says so. */
#define TORN_IN_A_ROW_MAX 3

static struct pc_settings current;

static uint16_t saturating_sum(uint16_t a, uint16_t b) {
    return (uint16_t)PC_MIN(a + b, UINT16_MAX);
}

static void take_time(const struct pc_capture *capture, const struct pc_raw_stack *raw) {
    struct pc_thread *thread = &pc_threads[capture->slot];
    struct pc_spooled_sample sample = capture->sample;
    if (!thread->tid || thread->serial != sample.thread)
        return;
    if (capture->is_of_worker)
        pc_workers_take_sample(thread, sample.time_ns);
    bool in_kernel = pc_is_kernel_tick(sample.kind);
    *(in_kernel ? &thread->balance.kernel_ns : &thread->balance.user_ns) += sample.amount;
    struct pc_spooled_sample *carried = &thread->drain.carried[in_kernel];
    sample.amount += carried->amount;
    sample.lost = saturating_sum(sample.lost, carried->lost);
    sample.throttled = saturating_sum(sample.throttled, carried->throttled);
    *carried = (struct pc_spooled_sample){0};

    if (capture->has_stack && pc_spool_has_room()) {
        struct pc_mixed_stack mixed =
            pc_interleave(raw, current, thread->drain.torn_in_a_row >= TORN_IN_A_ROW_MAX);
        thread->drain.torn_in_a_row =
            mixed.torn ? saturating_sum(thread->drain.torn_in_a_row, 1) : 0;
        if (!mixed.node) {
            *carried = sample;
            return;
        }
        if (!thread->slot->event_ns)
            pc_looks_count_tick(thread, &raw->python);
        thread->drain.sampled_ns = sample.time_ns;
        sample.node = thread->last_node = mixed.node;
        sample.task = thread->last_task = pc_task_confirm(sample.task, mixed.in_coroutine);
        sample.detail = in_kernel ? pc_call_digest(&capture->registers) : 0;
        /* Threads name themselves as they start, which may be after they were found. */
        if (!thread->drain.named_again && !thread->died_ns)
            pc_thread_write_name(thread);
        thread->drain.named_again = true;
    }
    pc_thread_write_sample(thread, &sample);
    pc_resident_add(&sample, thread->tid, 0, capture->growth);
}

static struct pc_mixed_stack stack_of(const struct pc_capture *capture,
                                      const struct pc_raw_stack *raw) {
    bool is_wanted = capture->has_stack && pc_spool_has_room();
    return is_wanted ? pc_interleave(raw, current, true) : (struct pc_mixed_stack){0};
}

static void take_faults(const struct pc_capture *capture, const struct pc_raw_stack *raw) {
    const struct pc_thread *thread = &pc_threads[capture->slot];
    struct pc_spooled_sample sample = capture->sample;
    if (!thread->tid || thread->serial != sample.thread)
        return;
    struct pc_mixed_stack mixed = stack_of(capture, raw);
    sample.node = mixed.node;
    sample.task = pc_task_confirm(sample.task, mixed.in_coroutine);
    pc_resident_add(&sample, thread->tid, sample.amount, capture->growth);
}

static void take_block(const struct pc_capture *capture, const struct pc_raw_stack *raw) {
    struct pc_spooled_block block = capture->block;
    const struct pc_thread *thread = pc_thread_find((int)block.tid);
    struct pc_mixed_stack mixed = stack_of(capture, raw);
    block.node = mixed.node;
    block.task = pc_task_confirm(block.task, mixed.in_coroutine);
    block.thread = thread ? thread->serial : 0;
    pc_spool_block(&block);
}

static void take_item(const void *item) {
    if (*(const enum pc_item_kind *)item == PC_ITEM_FREE) {
        pc_heap_losses.frees += !pc_spool_free(&((const struct pc_free_item *)item)->free);
        return;
    }
    const struct pc_capture *capture = item;
    struct pc_raw_stack raw = capture->raw;
    if (capture->has_stack && capture->delta.baseline >= 0) /* even if the sample is dropped */
        pc_unwind_cache_apply(&raw, &capture->delta);
    if (capture->kind == PC_ITEM_TIME)
        take_time(capture, &raw);
    else if (capture->kind == PC_ITEM_FAULTS)
        take_faults(capture, &raw);
    else if (capture->kind == PC_ITEM_CALLER)
        pc_workers_take_caller(capture);
    else
        take_block(capture, &raw);
}

static void write_task_samples(void) {
    struct pc_buffer taken = pc_tasks_take_queue();
    pc_codes_collect_freed();
    for (size_t offset = 0; offset < taken.size;) {
        struct pc_queued_sample *queued = (struct pc_queued_sample *)(taken.bytes + offset);
        uint8_t *labels = (uint8_t *)(queued + 1),
                *frames = labels + PC_IN_WORDS(queued->labels_size);
        struct pc_raw_stack raw = {
            .time_ns = queued->sample.time_ns,
            .python = {.frames = (struct pc_python_frame *)frames, .count = queued->depth},
            .labels = labels,
            .labels_size = (uint32_t)queued->labels_size};
        offset = (size_t)(frames - taken.bytes) + queued->depth * sizeof *raw.python.frames;
        const struct pc_thread *thread = pc_thread_find((int)queued->tid);
        if (!thread) /* a task whose thread has ended waits for nothing */
            continue;
        queued->sample.thread = thread->serial;
        if (pc_spool_has_room() && (queued->depth || queued->sample.kind != PC_SAMPLE_STEP))
            queued->sample.node = pc_interleave(&raw, (struct pc_settings){0}, true).node;
        pc_spool_sample(&queued->sample);
    }
    pc_buffer_clear(&taken);
}

size_t pc_drain(struct pc_settings settings) {
    /* Whatever dates a capture, such as an mmap event or a freed code object, must be known before
     * the capture is read. So the ring's end is taken first. The horizon is a time before which
     * everything will have been drained when this pass ends. */
    int64_t horizon_ns = pc_now();
    pc_resident_begin_pass(settings);
    uint64_t end = atomic_load(&pc_captures.head);
    pc_sideband_poll();
    pc_codes_collect_freed();
    current = settings;
    size_t count = pc_ring_drain(&pc_captures, end, take_item);
    pc_resident_end_pass();
    write_task_samples();
    if (atomic_load(&pc_captures.tail) >= end)
        pc_threads_reap(horizon_ns);
    pc_codes_end_pass(horizon_ns);
    pc_mappings_end_pass(horizon_ns);
    return count;
}
