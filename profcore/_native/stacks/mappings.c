#include "stacks/mappings.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/table.h"
#include "os/safe_read.h"
#include "stacks/gdb_jit.h"
#include "stacks/generated.h"
#include "stacks/link_map.h"
#include "stacks/maps_file.h"

#define FOREVER INT64_MAX
#define DELETED " (deleted)"
/* A capture can wait in the ring for as long as its thread is preempted in the handler. */
#define RETIRED_KEPT_FOR PC_SECOND
/* Rereading the list for a word that may be no address takes at most one part in this of a core. */
#define REFRESH_SPACING 300

static struct mappings {
    struct pc_buffer all; /* struct pc_mapping *, the recently used first */
    int64_t refreshed_ns, refresh_cost_ns;
    uint64_t pass;
} mappings;

#define ALL ((struct pc_mapping **)mappings.all.bytes)
#define COUNT (mappings.all.size / sizeof(struct pc_mapping *))

/* Whether an address that both hold means the same in either. */
static bool same_code(const struct pc_mapped_file *a, const struct pc_mapped_file *b) {
    if (!pc_has_file(a) || !pc_has_file(b))
        return pc_has_file(a) == pc_has_file(b);
    return a->inode == b->inode && a->start - a->offset == b->start - b->offset;
}

static void retire(struct pc_mapping *mapping, int64_t until_ns) {
    mapping->until_ns = PC_MIN(mapping->until_ns, until_ns);
    mapping->file.gone = true;
    if (mapping->module && mapping->range.image)
        mapping->range.image->machine_code.live = NULL;
}

static void add(const struct pc_mapped_file *file, int64_t from_ns, int64_t until_ns,
                int64_t seen_ns) {
    size_t path_size = strlen(file->path) + 1;
    struct pc_mapping *mapping = malloc(sizeof *mapping + path_size);
    if (!mapping || !pc_buffer_add(&mappings.all, &mapping, sizeof mapping)) {
        free(mapping);
        return;
    }
    *mapping = (struct pc_mapping){.range = {.start = file->start, .end = file->end},
                                   .file = *file,
                                   .from_ns = from_ns,
                                   .until_ns = until_ns};
    mapping->file.seen_ns = seen_ns;
    mapping->file.gone = until_ns != FOREVER;
    char *path = mapping->file.path = memcpy(mapping + 1, file->path, path_size);
    if (path_size > sizeof DELETED && !strcmp(path + path_size - sizeof DELETED, DELETED))
        path[path_size - sizeof DELETED] = '\0';
    if (pc_has_file(&mapping->file) && file->inode)
        pc_module_list(&mapping->file);
}

static bool overlaps(const struct pc_mapping *mapping, const struct pc_mapped_file *file) {
    return mapping->file.start < file->end && file->start < mapping->file.end;
}

static bool covers(const struct pc_mapping *mapping, const struct pc_mapped_file *file) {
    return mapping->until_ns == FOREVER && same_code(&mapping->file, file) &&
           mapping->file.start <= file->start && file->end <= mapping->file.end;
}

static bool is_over_library(const struct pc_mapped_file *file) {
    for (size_t i = 0; i < COUNT; i++)
        if (ALL[i]->until_ns == FOREVER && pc_has_file(&ALL[i]->file) && overlaps(ALL[i], file))
            return true;
    return false;
}

void pc_mappings_add_event(const struct pc_mapped_file *file, int64_t time_ns) {
    /* Only the list tells a library's moved text from new code in the place of one that has gone.
     */
    if (!pc_has_file(file) && is_over_library(file)) {
        pc_mappings_refresh();
        if (is_over_library(file))
            return;
    }
    int64_t until_ns = FOREVER;
    bool known = false;
    for (size_t i = 0; i < COUNT; i++) {
        struct pc_mapping *other = ALL[i];
        if (!overlaps(other, file))
            continue;
        if (covers(other, file) && other->from_ns <= time_ns)
            known = true;
        else if (other->from_ns > time_ns) /* events of different threads come out of order */
            until_ns = PC_MIN(until_ns, other->from_ns);
        else
            retire(other, time_ns);
    }
    if (!known)
        add(file, time_ns, until_ns, time_ns);
}

/* The list shows `file`, so it was mapped at some time since the last reading. It counts from that
 * reading, unless another mapping was there meanwhile. */
static void observe(const struct pc_mapped_file *file, int64_t now) {
    int64_t from_ns = mappings.refreshed_ns;
    for (size_t i = 0; i < COUNT; i++) {
        struct pc_mapping *other = ALL[i];
        if (!overlaps(other, file))
            continue;
        if (covers(other, file)) {
            other->file.seen_ns = now;
            other->file.header = file->header;
            return;
        }
        if (same_code(&other->file, file) && other->until_ns == FOREVER)
            continue;
        if (other->until_ns > mappings.refreshed_ns)
            from_ns = now;
        if (other->until_ns == FOREVER)
            retire(other, other->file.seen_ns);
    }
    add(file, from_ns, FOREVER, now);
}

void pc_mappings_refresh(void) {
    int64_t now = pc_now(), cpu_ns = pc_thread_cpu(0);
    bool whole = pc_maps_each(observe, now);
    if (whole || pc_linkmap_each(observe, now))
        for (size_t i = 0; i < COUNT; i++)
            if (ALL[i]->file.seen_ns < now && (whole || pc_has_file(&ALL[i]->file)))
                retire(ALL[i], now);
    mappings.refreshed_ns = now;
    mappings.refresh_cost_ns = pc_thread_cpu(0) - cpu_ns;
}

static void open_mapping(struct pc_mapping *mapping) {
    struct pc_mapped_file *file = &mapping->file;
    mapping->opened = true;
    if (!pc_has_file(file)) {
        mapping->range.image = pc_generated_image();
        return;
    }
    /* The list tells whether it is still there, and where its header is. */
    if (!file->gone && mappings.refreshed_ns < mapping->file.seen_ns)
        pc_mappings_refresh();
    if (!(mapping->module = pc_module_open(file)))
        return;
    struct pc_image *image = mapping->module->image;
    mapping->range.bias = file->start - file->offset;
    if (image && pc_image_bias(image, file->start, file->end, file->offset, &mapping->range.bias))
        mapping->range.image = image;
}

/* That takes a pass over each library's symbols, so it waits until generated code is sampled. */
static void find_registries(void) {
    for (size_t i = 0; i < COUNT; i++) {
        struct pc_mapping *mapping = ALL[i];
        struct pc_data_symbol descriptor;
        if (mapping->searched || mapping->until_ns != FOREVER || !pc_has_file(&mapping->file))
            continue;
        mapping->searched = true;
        if (pc_module_find_data(&mapping->file, &pc_gdb_jit_descriptor, &descriptor))
            pc_gdb_jit_watch(descriptor.address);
    }
}

/* Compares the mapping's memory with its image once in each pass, so that a library which took
 * another's place does not get that one's names. */
static void check(struct pc_mapping *mapping) {
    mapping->checked_pass = mappings.pass + 1;
    if (!mapping->opened) {
        char byte;
        mapping->file.gone |= !pc_safe_read(mapping->file.start, &byte, 1);
        open_mapping(mapping);
    }
    if (!pc_has_file(&mapping->file))
        find_registries();
    if (mapping->until_ns != FOREVER || !mapping->module || !mapping->range.image)
        return;
    int64_t now = pc_now();
    enum pc_presence presence = pc_image_presence(mapping->range.image, mapping->range.bias);
    struct pc_machine_code *code = &mapping->range.image->machine_code;
    code->live = presence == PC_PRESENT ? pc_generated_code_at : NULL;
    code->live_bias = mapping->range.bias;
    if (presence == PC_PRESENT) {
        mapping->file.seen_ns = now;
        return;
    }
    if (presence == PC_REPLACED)
        retire(mapping, mapping->file.seen_ns);
    pc_mappings_refresh();
}

static bool holds(const struct pc_mapping *mapping, uint64_t address, int64_t time_ns) {
    return address >= mapping->range.start && address < mapping->range.end &&
           time_ns >= mapping->from_ns && time_ns < mapping->until_ns;
}

static struct pc_mapping *search(uint64_t address, int64_t time_ns) {
    for (size_t i = 0; i < COUNT; i++) {
        struct pc_mapping *mapping = ALL[i];
        if (!holds(mapping, address, time_ns))
            continue;
        if (mapping->checked_pass != mappings.pass + 1)
            check(mapping);
        if (!holds(mapping, address, time_ns))
            continue;
        ALL[i] = ALL[i / 2];
        return ALL[i / 2] = mapping;
    }
    return NULL;
}

static bool is_worth_a_refresh(const struct pc_lookup *lookup, uint64_t address) {
    char byte;
    if (mappings.refreshed_ns >= lookup->time_ns)
        return false;
    /* The unwinder also asks about words of the stack that only might be return addresses. */
    return address == lookup->pc ||
           (lookup->time_ns - mappings.refreshed_ns > REFRESH_SPACING * mappings.refresh_cost_ns &&
            pc_safe_read(address, &byte, 1));
}

const struct pc_code_range *pc_mappings_find(void *sample, uint64_t address) {
    const struct pc_lookup *lookup = sample;
    struct pc_mapping *mapping = search(address, lookup->time_ns);
    if (!mapping && is_worth_a_refresh(lookup, address)) {
        pc_mappings_refresh();
        mapping = search(address, lookup->time_ns);
    }
    const struct pc_mapping *function =
        mapping && !mapping->module ? pc_gdb_jit_find(address, lookup->time_ns) : NULL;
    return function ? &function->range : mapping ? &mapping->range : NULL;
}

static bool is_mapped(const struct pc_module *module) {
    for (size_t i = 0; i < COUNT; i++)
        if (ALL[i]->module == module)
            return true;
    return false;
}

static bool is_mapped_after(const struct pc_mapped_file *file, int64_t time_ns) {
    for (size_t i = 0; i < COUNT; i++)
        if (ALL[i]->until_ns > time_ns && ALL[i]->file.inode == file->inode &&
            !strcmp(ALL[i]->file.path, file->path))
            return true;
    return false;
}

static void drop_retired_before(int64_t time_ns) {
    size_t kept = 0, count = COUNT;
    for (size_t i = 0; i < count; i++)
        if (ALL[i]->until_ns <= time_ns && ALL[i]->file.inode &&
            !is_mapped_after(&ALL[i]->file, time_ns))
            pc_module_unlist(&ALL[i]->file);
    for (size_t i = 0; i < count; i++)
        if (ALL[i]->until_ns <= time_ns)
            free(ALL[i]);
        else
            ALL[kept++] = ALL[i];
    mappings.all.size = kept * sizeof *ALL;
    if (kept < count)
        pc_modules_sweep(is_mapped);
}

void pc_mappings_end_pass(int64_t horizon_ns) {
    mappings.pass++;
    pc_modules_end_pass(horizon_ns);
    pc_generated_end_pass();
    pc_gdb_jit_end_pass(horizon_ns - RETIRED_KEPT_FOR);
    drop_retired_before(horizon_ns - RETIRED_KEPT_FOR);
}

void pc_mappings_clear(void) {
    pc_gdb_jit_clear();
    drop_retired_before(FOREVER);
    pc_buffer_clear(&mappings.all);
    mappings.refreshed_ns = 0;
}

PC_RESET_AFTER_FORK(mappings) {
    mappings = (struct mappings){0};
}
