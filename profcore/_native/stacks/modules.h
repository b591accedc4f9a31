/* The files that sampled code came from. Collector only; it never calls the loader. */
#pragma once

#include "elf/symbols.h"
#include "spool/layout.h"
#include "unwind/image.h"

struct pc_module {
    struct pc_module *next;
    uint32_t id;
    bool is_interpreter;
    struct pc_image *image; /* NULL when neither the file nor its memory could be read */
    struct pc_spooled_module record;
    uint64_t bias;      /* of its first mapping */
    int64_t present_ns; /* when it was last seen there, while it has a descriptor */
    char *path;
};

/* What the kernel says of one executable mapping of a file, or of the vDSO. */
struct pc_mapped_file {
    uint64_t start, end, offset, inode;
    uint64_t header; /* where the file's first byte is mapped, if known */
    int64_t seen_ns; /* when it was last known to be mapped */
    bool gone;       /* it has been unloaded */
    char *path;
};

/* A pc_read_fn for what is in memory from the address `start` on. */
bool pc_read_loaded(void *start, uint64_t position, void *out, size_t size);

/* Finds or makes the module, and keeps its symbols within reach: in a copy, or else by a
 * descriptor, which the reader takes over. NULL when memory is short. */
struct pc_module *pc_module_open(const struct pc_mapped_file *mapped);
/* A module that stands for one function of generated code, until the caller closes it. */
struct pc_module *pc_module_of_function(const char *name);
void pc_module_close(struct pc_module *module);
/* Finds a variable by the symbols of the mapped file. The address is that in memory. */
bool pc_module_find_data(const struct pc_mapped_file *mapped, const struct pc_wanted_data *wanted,
                         struct pc_data_symbol *found);
/* Writes the library to the spool's list, whether or not it is ever sampled. */
void pc_module_list(const struct pc_mapped_file *mapped);
/* Later segments need not list it. */
void pc_module_unlist(const struct pc_mapped_file *mapped);
/* Keeps the ids of all modules valid in the next segment. */
void pc_modules_hold(void);

enum pc_presence { PC_PRESENT, PC_REPLACED, PC_UNMAPPED };
/* Whether the memory at `bias` still holds this image. */
enum pc_presence pc_image_presence(const struct pc_image *image, uint64_t bias);

/* Closes the descriptors of unloaded libraries, which would keep their disks busy. */
void pc_modules_end_pass(int64_t now);
/* Frees the libraries that `in_use` does not claim. */
void pc_modules_sweep(bool (*in_use)(const struct pc_module *module));
/* While the collector rests, all is consistent, and a child that is forked can use it. */
void pc_modules_set_resting(bool resting);
