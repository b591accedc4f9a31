/* Points the imports of one loaded object at hooks, or back. One thread at a time, while the object
 * is relocated and cannot be unloaded. */
#pragma once

#include "elf/loaded.h"

/* Where the function is that a hook stands for. */
enum pc_home {
    PC_BESIDE_MALLOC, /* in the object whose malloc the process uses */
    PC_FIRST_FOUND,
    PC_IN_ITS_CALLER, /* a library calls its own function through its table */
};

struct pc_import_hook {
    const char *name;
    void *hook; /* NULL: it is only looked up */
    enum pc_home home;
    void *_Atomic real; /* NULL: it is not hooked */
};

struct pc_patch {
    struct pc_import_hook **hooks;
    size_t count;
    bool is_undone;
    const struct pc_loaded *program; /* the executable, once it has been passed */
    /* Whether an import that the loader has not bound yet would surely get the real function. */
    bool binds_to_real;
    void *_Atomic *first_place; /* that holds the first hook */
};

/* False if the object keeps an import that leads elsewhere, or that cannot be written. */
bool pc_patch_object(struct pc_patch *patch, const struct pc_loaded *object);
