#include "unwind/no_cfi/machine_code.h"

#include <stdlib.h>

#define TOTAL_SIZE_MAX (16 << 20)
#define SPANS_MAX 4096
/* Anything shorter is most likely the padding between two functions. */
#define SPAN_MIN 16

static bool is_padding(const uint8_t *bytes, size_t size) {
    /* Zero, int3, and the bytes of each architecture's no-ops. */
    static const uint8_t filler[] = {0x00, 0xcc, 0x90, 0x66, 0x2e, 0x0f, 0x1f,
                                     0x40, 0x44, 0x80, 0x84, 0x20, 0x03, 0xd5};
    for (size_t i = 0; i < size; i++)
        if (!memchr(filler, bytes[i], sizeof filler))
            return false;
    return true;
}

static void add_span(struct pc_machine_code *code, const struct pc_elf *elf, uint64_t start,
                     uint64_t end, size_t *budget) {
    if (end < start + SPAN_MIN)
        return;
    if (end - start > *budget || code->count == SPANS_MAX) {
        code->first_missing = code->is_partial ? code->first_missing : start;
        code->is_partial = true;
        return;
    }
    size_t size = end - start;
    *budget -= size;
    uint8_t *bytes = pc_elf_copy_address(elf, start, size);
    if (bytes && !is_padding(bytes, size))
        code->spans[code->count++] = (struct pc_code_span){start, size, bytes};
    else
        free(bytes);
}

void pc_machine_code_load(struct pc_machine_code *code, const struct pc_elf *elf,
                          const struct pc_eh_frame *table) {
    *code = (struct pc_machine_code){.spans = malloc(SPANS_MAX * sizeof *code->spans)};
    if (!code->spans)
        return;
    struct pc_fde fde = {0};
    uint64_t covered = 0;
    size_t next = 0, budget = TOTAL_SIZE_MAX;
    for (size_t i = 0; i < elf->segment_count; i++) {
        const Elf64_Phdr *segment = &elf->segments[i];
        if (!pc_is_code_segment(segment))
            continue;
        uint64_t end = segment->p_vaddr + segment->p_filesz;
        if (covered < segment->p_vaddr)
            covered = segment->p_vaddr;
        for (; next < table->count && table->base + table->index[next].start < end; next++) {
            if (!pc_eh_frame_entry(table, next, &fde) || fde.start >= end)
                continue;
            add_span(code, elf, covered, fde.start, &budget);
            if (covered < fde.start + fde.size)
                covered = fde.start + fde.size;
        }
        add_span(code, elf, covered, end, &budget);
        if (covered < end)
            covered = end;
    }
    struct pc_code_span *fitted = realloc(code->spans, (code->count + 1) * sizeof *code->spans);
    if (fitted)
        code->spans = fitted;
}

void pc_machine_code_free(struct pc_machine_code *code) {
    for (size_t i = 0; i < code->count; i++)
        free(code->spans[i].bytes);
    free(code->spans);
}

struct pc_cursor pc_machine_code_at(const struct pc_machine_code *code, uint64_t address) {
    for (size_t low = 0, high = code->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        const struct pc_code_span *span = &code->spans[middle];
        if (address < span->address)
            high = middle;
        else if (address - span->address >= span->size)
            low = middle + 1;
        else
            return (struct pc_cursor){span->bytes + (address - span->address),
                                      span->bytes + span->size, false};
    }
    if (code->live && code->is_partial && address >= code->first_missing)
        return code->live(address + code->live_bias);
    return (struct pc_cursor){.failed = true};
}

bool pc_machine_code_matches(const struct pc_machine_code *code, uint64_t address,
                             const void *bytes, size_t size) {
    struct pc_cursor found = pc_machine_code_at(code, address);
    return !found.failed && pc_cursor_left(&found) >= size && memcmp(found.at, bytes, size) == 0;
}
