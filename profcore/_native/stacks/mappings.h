/* Which code was at an address at a given time. Collector only.
 *
 * The kernel's announcements, where there are any, date each mapping exactly. Otherwise the list
 * in /proc is read when an address is unknown or a library's memory has changed, and an address
 * that two libraries held between two looks belongs to neither for that time. */
#pragma once

#include "stacks/modules.h"
#include "unwind/unwind.h"

struct pc_mapping {
    struct pc_code_range range; /* first, so that the unwinder's answers lead back here */
    struct pc_module *module;   /* NULL for code without a file */
    struct pc_mapped_file file;
    int64_t from_ns, until_ns;
    uint64_t checked_pass;
    bool opened;
};

/* `code` is from pc_mappings_find, or NULL. They give NULL and 0 for code without a file. */
static inline const struct pc_module *pc_module_of(const struct pc_code_range *code) {
    return code ? ((const struct pc_mapping *)code)->module : NULL;
}

static inline uint32_t pc_module_id(const struct pc_code_range *code) {
    return pc_module_of(code) ? pc_module_of(code)->id : 0;
}

void pc_mappings_refresh(void);
/* `file->path` is copied. */
void pc_mappings_announce(const struct pc_mapped_file *file, int64_t time_ns);

struct pc_lookup {
    int64_t time_ns;
    uint64_t pc; /* the one address that is sure to be code */
};

/* A pc_find_code_fn. `sample` is a struct pc_lookup. */
const struct pc_code_range *pc_mappings_find(void *sample, uint64_t address);

/* No sample from before `horizon_ns` is left to look up. */
void pc_mappings_end_pass(int64_t horizon_ns);
void pc_mappings_clear(void);
