/* Finds the labels of a thread, which a context variable holds. So they follow whatever copies
 * contexts, at no cost of ours. A context maps its variables by an immutable trie, and CPython
 * replaces each pointer on the way before it lets go of the old value. */
#pragma once

#include "capture/raw_stack.h"
#include "cpython/code_copy.h"
#include "spool/layout.h"

/* The text is a series of entries: a name, PC_LABEL_MIDDLE, a value, PC_LABEL_END. No UTF-8 has
 * those bytes. An entry without a name holds the token of a window's scope. */
#define PC_LABEL_MIDDLE 0xfe
#define PC_LABEL_END 0xff
#define PC_LABELS_TEXT_MAX 6144
#define PC_ROUTE_MAX 272
#define PC_REQUEST_MARKS 4096

/* The variable's value, after its object header. Only gil/label_sets.c writes it. */
struct pc_label_set {
    uint32_t size, is_folded; /* the second: some were left out or cut at a limit */
    /* A request's route is known only once its framework has chosen it. */
    uint64_t serial;          /* of the request that this very set was made for, or 0 */
    uint64_t request, route;  /* addresses, or 0: the set of its request, and a bytes object */
    uint64_t owner, previous; /* the block that will leave it, and the set from before that */
    uint8_t text[];
};

/* Set once, with the GIL. `variable` comes last. */
extern struct pc_label_lookup {
    _Atomic uint64_t variable;
    uint64_t set_type, bitmap_node_type, array_node_type;
    uint32_t hash;
} pc_label_lookup;

/* At `serial % PC_REQUEST_MARKS`: that serial or a later one, if a sample lacks its route. */
extern _Atomic uint64_t pc_request_marks[PC_REQUEST_MARKS];

/* Where the labels are. With a size of 0 there are none. */
struct pc_found_labels {
    struct pc_spooled_labels head;
    uint64_t route, text;
    uint32_t route_size, size;
    pc_memory_fn read; /* NULL for the caller's own */
};

/* Signal-safe. */
struct pc_found_labels pc_labels_of_own_thread(void);
/* Signal-safe. Those of another thread, which may be freed while they are copied. */
struct pc_found_labels pc_labels_of_caller(uint64_t thread_state);
/* With the GIL. */
struct pc_found_labels pc_labels_of_context(uint64_t context);
/* Collector only. Gives `raw` a copy, which lasts until the next call. It is of one moment only if
 * the thread waits. */
void pc_labels_of_other_thread(uint64_t thread_state, struct pc_raw_stack *raw);

/* Writes the head and the text, `found->size` bytes in all. Signal-safe for the own thread's. */
bool pc_labels_copy(const struct pc_found_labels *found, uint8_t *out);
