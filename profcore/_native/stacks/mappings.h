/* Which code was at an address at a given time. Collector only.
 *
 * Samples are unwound after they were taken, when a library may be gone. So each mapping has a span
 * of time. perf's mmap events, where there are any, give its start exactly. Otherwise
 * /proc/self/maps is reread when an address is unknown or a library's memory has changed. An
 * address that changed hands between two readings belongs to neither library for that time. */
#pragma once

#include "stacks/modules.h"
#include "unwind/unwind.h"

struct pc_mapping {
    struct pc_code_range range; /* first, so that the unwinder's answers lead back here */
    struct pc_module *module;   /* NULL for generated code that has no name */
    struct pc_mapped_file file;
    int64_t from_ns, until_ns;
    uint64_t checked_pass;
    bool opened, searched; /* the second: for the list of a JIT compiler, see stacks/gdb_jit.h */
};

/* `code` is from pc_mappings_find, or NULL. They give NULL and 0 for nameless generated code. */
static inline const struct pc_module *pc_module_of(const struct pc_code_range *code) {
    return code ? ((const struct pc_mapping *)code)->module : NULL;
}

static inline uint32_t pc_module_id(const struct pc_code_range *code) {
    return pc_module_of(code) ? pc_module_of(code)->id : 0;
}

/* Rereads the list of mappings. */
void pc_mappings_refresh(void);
/* For an mmap event. `file->path` is copied. */
void pc_mappings_add_event(const struct pc_mapped_file *file, int64_t time_ns);

struct pc_lookup {
    int64_t time_ns;
    uint64_t pc; /* the one address that is sure to be code */
};

/* A pc_find_code_fn. `sample` is a struct pc_lookup. */
const struct pc_code_range *pc_mappings_find(void *sample, uint64_t address);

/* No sample from before `horizon_ns` is left to look up. */
void pc_mappings_end_pass(int64_t horizon_ns);
void pc_mappings_clear(void);
