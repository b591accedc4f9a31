#include "cpython/layout.h"

#include "capture/labels.h"

#include <pthread.h>

#include "capture/own_state.h"
#include "os/safe_read.h"

#define BITS_PER_LEVEL 5
#define LEVELS 7

struct pc_label_lookup pc_label_lookup;
_Atomic uint64_t pc_request_marks[PC_REQUEST_MARKS];

/* Without `read`, the memory is the caller's own, and cannot go away. */
static bool read_memory(pc_memory_fn read, uint64_t address, void *out, size_t size) {
    return read ? read(address, out, size) : !!memcpy(out, (const void *)address, size);
}

/* 0 if there is no object, or it cannot be read. */
static uint64_t field(pc_memory_fn read, uint64_t object, size_t offset) {
    uint64_t word;
    if (object && !read)
        return PC_LOAD(*(const uint64_t *)(object + offset));
    return object && read(object + offset, &word, sizeof word) ? word : 0;
}

static uint64_t type_of(pc_memory_fn read, uint64_t object) {
    return field(read, object, offsetof(PyObject, ob_type));
}

/* A node has 32 children, or a pair for each bit of its bitmap: a key and its value, or NULL and a
 * child. The third kind, for keys whose 32 bits of hash are all equal, hides the labels. */
static uint64_t value_in(pc_memory_fn read, uint64_t context) {
    const struct pc_label_lookup *lookup = &pc_label_lookup;
    uint64_t trie = field(read, context, offsetof(PyContext, ctx_vars));
    uint64_t node = field(read, trie, offsetof(PyHamtObject, h_root));
    for (int level = 0; node && level < LEVELS; level++) {
        uint32_t index = lookup->hash >> level * BITS_PER_LEVEL & 31;
        uint64_t type = type_of(read, node);
        if (type == lookup->array_node_type) {
            node = field(read, node, sizeof(PyObject) + index * sizeof(void *));
            continue;
        }
        if (type != lookup->bitmap_node_type)
            return 0;
        uint32_t bitmap = (uint32_t)field(read, node, sizeof(PyVarObject));
        if (!(bitmap >> index & 1))
            return 0;
        size_t pair = sizeof(PyVarObject) + sizeof(void *);
        for (bitmap &= (UINT32_C(1) << index) - 1; bitmap; bitmap &= bitmap - 1)
            pair += 2 * sizeof(void *);
        uint64_t key = field(read, node, pair);
        node = field(read, node, pair + sizeof(void *));
        if (key)
            return key == lookup->variable ? node : 0;
    }
    return 0;
}

#define SET_FIELD(name) (sizeof(PyVarObject) + offsetof(struct pc_label_set, name))

/* The mark comes before the second look, as another thread may name the route just now. */
static void find_route(struct pc_found_labels *found, uint64_t request) {
    pc_memory_fn read = found->read;
    uint64_t route = field(read, request, SET_FIELD(route));
    uint64_t serial = route ? 0 : field(read, request, SET_FIELD(serial));
    if (serial) {
        _Atomic uint64_t *mark = &pc_request_marks[serial % PC_REQUEST_MARKS];
        *mark = PC_MAX(serial, *mark);
        route = field(read, request, SET_FIELD(route));
    }
    uint64_t size = field(read, route, offsetof(PyVarObject, ob_size));
    found->head.request = route ? 0 : serial;
    found->route = route + offsetof(PyBytesObject, ob_sval);
    found->route_size = size <= PC_ROUTE_MAX ? (uint32_t)size : 0;
}

static struct pc_found_labels find(pc_memory_fn read, uint64_t context) {
    struct pc_found_labels found = {.read = read};
    uint64_t set = pc_label_lookup.variable ? value_in(read, context) : 0;
    struct pc_label_set head;
    if (!set || type_of(read, set) != pc_label_lookup.set_type ||
        !read_memory(read, set + sizeof(PyVarObject), &head, SET_FIELD(route) - SET_FIELD(size)) ||
        head.size > PC_LABELS_TEXT_MAX)
        return found;
    find_route(&found, head.serial ? set : head.request);
    found.head.is_folded = head.is_folded;
    found.text = set + SET_FIELD(text);
    found.size = (uint32_t)sizeof found.head + found.route_size + head.size;
    return found;
}

struct pc_found_labels pc_labels_of_own_thread(void) {
    const PyThreadState *state = pc_label_lookup.variable ? pc_own_state() : NULL;
    bool is_own = state && state->thread_id == (unsigned long)pthread_self();
    return find(NULL, is_own ? (uint64_t)state->context : 0);
}

struct pc_found_labels pc_labels_of_caller(uint64_t thread_state) {
    uint64_t state = pc_label_lookup.variable ? thread_state : 0;
    return find(pc_read_in_handler,
                field(pc_read_in_handler, state, offsetof(PyThreadState, context)));
}

struct pc_found_labels pc_labels_of_context(uint64_t context) {
    return find(NULL, context);
}

void pc_labels_of_other_thread(uint64_t thread_state, struct pc_raw_stack *raw) {
    static uint8_t copy[sizeof(struct pc_spooled_labels) + PC_ROUTE_MAX + PC_LABELS_TEXT_MAX];
    if (!pc_label_lookup.variable)
        return;
    uint64_t context = field(pc_safe_read, thread_state, offsetof(PyThreadState, context));
    struct pc_found_labels found = find(pc_safe_read, context);
    raw->labels = copy;
    raw->labels_size = pc_labels_copy(&found, copy) ? found.size : 0;
    /* A set that was freed meanwhile has left other bytes. */
    if (find(pc_safe_read, context).text != found.text)
        raw->labels_size = 0;
}

bool pc_labels_copy(const struct pc_found_labels *found, uint8_t *out) {
    if (!found->size)
        return false;
    size_t start = sizeof found->head, rest = start + found->route_size;
    memcpy(out, &found->head, start);
    return (rest == start || read_memory(found->read, found->route, out + start, rest - start)) &&
           (rest == found->size ||
            read_memory(found->read, found->text, out + rest, found->size - rest));
}
