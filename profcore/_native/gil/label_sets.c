/* Makes the sets of labels that capture/labels.h reads, and puts them into the current context. */
#include "cpython/layout.h"

#include "gil/module.h"

#include "capture/labels.h"
#include "cpython/interpreter.h"
#include "spool/spool.h"

/* docs/reference.md states these. */
#define LABELS_MAX 16
#define NAME_MAX_SIZE 64
#define VALUE_MAX_SIZE 256
#define SCOPES_MAX 16
#define SCOPE_MAX_SIZE 20
#define TRIAL_VARIABLES 200
#define ROUTE "route"
#define ELLIPSIS "\xe2\x80\xa6"

_Static_assert(LABELS_MAX *(NAME_MAX_SIZE + VALUE_MAX_SIZE + 2) +
                       SCOPES_MAX * (SCOPE_MAX_SIZE + 2) <=
                   PC_LABELS_TEXT_MAX,
               "the text fits");
_Static_assert(sizeof ROUTE + VALUE_MAX_SIZE + 1 <= PC_ROUTE_MAX, "a route fits");

#ifndef Py_BEGIN_CRITICAL_SECTION
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

#define SET(object) ((struct pc_label_set *)((PyVarObject *)(object) + 1))
#define VARIABLE ((PyObject *)pc_label_lookup.variable)

static _Atomic uint64_t last_serial;

struct text {
    size_t size;
    int labels, scopes;
    bool is_folded;
    uint8_t bytes[PC_LABELS_TEXT_MAX];
};

struct word {
    size_t size;
    uint8_t bytes[VALUE_MAX_SIZE];
};

static void free_set(PyObject *object) {
    PyObject *previous = (PyObject *)SET(object)->previous;
    Py_XDECREF((PyObject *)SET(object)->route);
    Py_XDECREF((PyObject *)SET(object)->request);
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
    /* Not by recursion: a program may have entered a million blocks, and left none. */
    while (previous && Py_REFCNT(previous) == 1) {
        PyObject *next = (PyObject *)SET(previous)->previous;
        SET(previous)->previous = 0;
        Py_SETREF(previous, next);
    }
    Py_XDECREF(previous);
}

/* A new reference, or NULL without an exception. */
static PyObject *current_set(void) {
    PyObject *set = NULL;
    if (VARIABLE && PyContextVar_Get(VARIABLE, NULL, &set))
        PyErr_Clear();
    if (set && (uint64_t)Py_TYPE(set) != pc_label_lookup.set_type)
        Py_CLEAR(set);
    return set;
}

static PyObject *make_current(PyObject *set) {
    PyObject *token = PyContextVar_Set(VARIABLE, set ? set : Py_None);
    Py_XDECREF(token);
    return token ? Py_NewRef(Py_None) : NULL;
}

/* Any object, as `str` gives it. False with an exception, which is no Exception of the program's.
 */
static bool encode(PyObject *object, size_t limit, struct word *word, bool *is_folded) {
    PyObject *whole = PyUnicode_Check(object) ? Py_NewRef(object) : PyObject_Str(object);
    if (!whole && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
        whole = PyUnicode_FromFormat("[%s]", Py_TYPE(object)->tp_name);
    }
    PyObject *start = whole ? PyUnicode_Substring(whole, 0, (Py_ssize_t)limit + 1) : NULL;
    bool is_ascii = start && PyUnicode_IS_ASCII(start);
    PyObject *encoded =
        start && !is_ascii ? PyUnicode_AsEncodedString(start, "utf-8", "surrogatepass") : NULL;
    if (is_ascii || encoded) {
        const uint8_t *bytes = encoded ? (void *)PyBytes_AS_STRING(encoded) : PyUnicode_DATA(start);
        size_t size = (size_t)(encoded ? PyBytes_GET_SIZE(encoded) : PyUnicode_GET_LENGTH(start));
        size_t mark = size > limit ? strlen(ELLIPSIS) : 0;
        for (size = PC_MIN(size, limit - mark); mark && (bytes[size] & 0xc0) == 0x80;)
            size--;
        memcpy(word->bytes, bytes, size);
        memcpy(word->bytes + size, ELLIPSIS, mark);
        word->size = size + mark;
        *is_folded |= mark > 0;
    }
    bool is_done = is_ascii || encoded;
    Py_XDECREF(encoded);
    Py_XDECREF(start);
    Py_XDECREF(whole);
    return is_done;
}

/* Removes the first entry with that name. For the empty name, that is the outermost scope. */
static void remove_entry(struct text *text, const struct word *name) {
    for (uint8_t *entry = text->bytes, *end = entry + text->size, *next; entry < end;
         entry = next) {
        next = (uint8_t *)memchr(entry, PC_LABEL_END, (size_t)(end - entry)) + 1;
        if (entry + name->size < next && entry[name->size] == PC_LABEL_MIDDLE &&
            !memcmp(entry, name->bytes, name->size)) {
            memmove(entry, next, (size_t)(end - next));
            text->size -= (size_t)(next - entry);
            --*(name->size ? &text->labels : &text->scopes);
            return;
        }
    }
}

static void append_entry(struct text *text, const struct word *name, const struct word *value) {
    uint8_t *end = mempcpy(text->bytes + text->size, name->bytes, name->size);
    *end++ = PC_LABEL_MIDDLE;
    end = mempcpy(end, value->bytes, value->size);
    *end++ = PC_LABEL_END;
    text->size = (size_t)(end - text->bytes);
    ++*(name->size ? &text->labels : &text->scopes);
}

/* The value None removes the label. */
static bool put(struct text *text, PyObject *name_object, PyObject *value_object) {
    struct word name, value;
    if (!encode(name_object, NAME_MAX_SIZE, &name, &text->is_folded))
        return false;
    if (name.size || text->scopes == SCOPES_MAX)
        remove_entry(text, &name);
    if (value_object == Py_None)
        return true;
    if (!encode(value_object, name.size ? VALUE_MAX_SIZE : SCOPE_MAX_SIZE, &value,
                &text->is_folded))
        return false;
    if (name.size && text->labels == LABELS_MAX)
        text->is_folded = true;
    else
        append_entry(text, &name, &value);
    return true;
}

static void begin_text(struct text *text, PyObject *parent) {
    text->size = parent ? SET(parent)->size : 0;
    text->is_folded = parent && SET(parent)->is_folded;
    text->labels = text->scopes = 0;
    if (parent)
        memcpy(text->bytes, SET(parent)->text, text->size);
    for (const uint8_t *entry = text->bytes, *end = entry + text->size; entry < end;
         entry = (uint8_t *)memchr(entry, PC_LABEL_END, (size_t)(end - entry)) + 1)
        ++*(*entry == PC_LABEL_MIDDLE ? &text->scopes : &text->labels);
}

static PyObject *new_set(const struct text *text) {
    PyObject *object = (PyObject *)PyObject_NewVar(
        PyVarObject, (PyTypeObject *)pc_label_lookup.set_type, (Py_ssize_t)text->size);
    if (object) {
        *SET(object) =
            (struct pc_label_set){.size = (uint32_t)text->size, .is_folded = text->is_folded};
        memcpy(SET(object)->text, text->bytes, text->size);
    }
    return object;
}

static PyObject *request_of(PyObject *set) {
    return !set || SET(set)->serial ? set : (PyObject *)SET(set)->request;
}

/* A set that no block will leave is skipped, or a thread's chain would grow with each of those. */
static void link_to(PyObject *set, PyObject *parent) {
    Py_BEGIN_CRITICAL_SECTION(VARIABLE);
    bool skips = parent && !SET(set)->owner && !SET(parent)->owner;
    SET(set)->previous = (uint64_t)Py_XNewRef(skips ? (PyObject *)SET(parent)->previous : parent);
    Py_END_CRITICAL_SECTION();
    if (!SET(set)->serial)
        SET(set)->request = (uint64_t)Py_XNewRef(request_of(parent));
}

static PyObject *enter_labels(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                              Py_ssize_t count) {
    if (count < 2 || !PyDict_Check(arguments[1]))
        return PyErr_Format(PyExc_TypeError, "enter_labels() takes an owner and a dict");
    if (!VARIABLE)
        Py_RETURN_NONE;
    PyObject *parent = current_set(), *name, *value, *set = NULL;
    struct text text;
    begin_text(&text, parent);
    bool is_whole = true;
    for (Py_ssize_t position = 0; is_whole && PyDict_Next(arguments[1], &position, &name, &value);)
        is_whole = put(&text, name, value);
    if (is_whole && (set = new_set(&text))) {
        SET(set)->owner = arguments[0] == Py_None ? 0 : (uint64_t)arguments[0];
        SET(set)->serial = count > 2 && arguments[2] == Py_True ? ++last_serial : 0;
        link_to(set, parent);
    }
    PyObject *done = set ? make_current(set) : NULL;
    Py_XDECREF(parent);
    if (!done)
        Py_CLEAR(set);
    Py_XDECREF(done);
    return set;
}

/* A generator can be left out of turn, or in another context. Then its set is not in the chain. */
static PyObject *leave_labels(PyObject *Py_UNUSED(module), PyObject *owner) {
    PyObject *current = current_set(), *set = current, *previous = NULL;
    if (!current)
        Py_RETURN_NONE;
    Py_BEGIN_CRITICAL_SECTION(VARIABLE);
    while (set && SET(set)->owner != (uint64_t)owner)
        set = (PyObject *)SET(set)->previous;
    if (set) {
        previous = (PyObject *)SET(set)->previous;
        SET(set)->owner = SET(set)->previous = 0;
    }
    Py_END_CRITICAL_SECTION();
    PyObject *result = set ? make_current(previous) : Py_NewRef(Py_None);
    Py_XDECREF(previous);
    Py_DECREF(current);
    return result;
}

static PyObject *current_labels(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *set = current_set();
    return set ? set : Py_NewRef(Py_None);
}

static PyObject *swap_labels(PyObject *Py_UNUSED(module), PyObject *set) {
    PyObject *before = current_labels(NULL, NULL);
    PyObject *done = set == before ? Py_NewRef(Py_None) : make_current(set);
    if (!done)
        Py_CLEAR(before);
    Py_XDECREF(done);
    return before;
}

static PyObject *current_route(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *set = current_set(), *request = request_of(set);
    PyObject *route = request ? (PyObject *)PC_LOAD(SET(request)->route) : NULL;
    PyObject *entry = Py_NewRef(route ? route : request ? Py_False : Py_None);
    Py_XDECREF(set);
    return entry;
}

/* The first name holds, as a handler on another thread may be copying it. */
static void give_route(struct pc_label_set *request, PyObject *route) {
    uint64_t none = 0;
    if (!__atomic_compare_exchange_n(&request->route, &none, (uint64_t)route, false,
                                     __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        return;
    Py_INCREF(route);
    if (pc_request_marks[request->serial % PC_REQUEST_MARKS] >= request->serial)
        pc_spool_add(PC_RECORD_ROUTE, &request->serial, sizeof request->serial,
                     PyBytes_AS_STRING(route), (size_t)PyBytes_GET_SIZE(route));
}

static PyObject *name_route(PyObject *Py_UNUSED(module), PyObject *pattern) {
    struct word name = {strlen(ROUTE), ROUTE}, value;
    struct text text;
    begin_text(&text, NULL);
    if (!encode(pattern, VALUE_MAX_SIZE, &value, &text.is_folded))
        return NULL;
    append_entry(&text, &name, &value);
    PyObject *route = PyBytes_FromStringAndSize((char *)text.bytes, (Py_ssize_t)text.size);
    if (!route)
        return NULL;
    PyObject *set = current_set(), *request = request_of(set);
    if (request)
        give_route(SET(request), route);
    Py_XDECREF(set);
    Py_DECREF(route);
    Py_RETURN_NONE;
}

static uint64_t root_type(PyObject *context) {
    return (uint64_t)Py_TYPE(((PyContext *)context)->ctx_vars->h_root);
}

static bool assign(PyObject *variable, PyObject *value) {
    PyObject *token = variable && value ? PyContextVar_Set(variable, value) : NULL;
    Py_XDECREF(token);
    return token;
}

/* CPython exports neither the types of the nodes nor their layout. So this fills the current
 * context, which is a new one, learns the types, and sees that the variable is found each time. */
static bool learn_lookup(PyObject *context, PyObject *variable) {
    struct text text;
    begin_text(&text, NULL);
    PyObject *set = new_set(&text);
    bool works = assign(variable, set);
    Py_XDECREF(set);
    Py_hash_t hash = PyObject_Hash(variable);
    pc_label_lookup.hash = (uint32_t)hash ^ (uint32_t)(hash >> 32);
    pc_label_lookup.bitmap_node_type = root_type(context);
    pc_label_lookup.variable = (uint64_t)variable;
    for (int i = 0; works && i < TRIAL_VARIABLES; i++) {
        /* By their addresses alone, the hashes may share their lowest bits. */
        char name[] = {(char)('A' + i % 26), (char)('A' + i / 26), 0};
        PyObject *other = PyContextVar_New(name, NULL);
        works = assign(other, Py_None);
        Py_XDECREF(other);
        if (root_type(context) != pc_label_lookup.bitmap_node_type)
            pc_label_lookup.array_node_type = root_type(context);
        works &= pc_labels_of_context((uint64_t)context).text == (uint64_t)SET(set)->text;
    }
    return works && pc_label_lookup.array_node_type;
}

static PyObject *prepare_labels(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    static atomic_flag was_tried = ATOMIC_FLAG_INIT;
    static PyType_Slot slots[] = {{Py_tp_dealloc, free_set}, {0, NULL}};
    static PyType_Spec spec = {"profcore.LabelSet",
                               sizeof(PyVarObject) + sizeof(struct pc_label_set), 1,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    if (PyInterpreterState_Get() != PyInterpreterState_Main())
        Py_RETURN_FALSE;
    if (!pc_python_is_readable || atomic_flag_test_and_set(&was_tried))
        return PyBool_FromLong(VARIABLE != NULL);
    PyObject *context = PyContext_New(), *variable = PyContextVar_New("profcore.labels", NULL);
    pc_label_lookup.set_type = (uint64_t)PyType_FromSpec(&spec);
    if (context && variable && pc_label_lookup.set_type && !PyContext_Enter(context)) {
        if (!learn_lookup(context, variable))
            pc_label_lookup.variable = 0;
        PyContext_Exit(context);
    }
    Py_XDECREF(context);
    PyErr_Clear();
    return PyBool_FromLong(VARIABLE != NULL);
}

PyMethodDef pc_label_functions[] = {
    {"prepare_labels", prepare_labels, METH_NOARGS, "Whether this interpreter can have labels."},
    {"enter_labels", (PyCFunction)(void (*)(void))enter_labels, METH_FASTCALL,
     "Takes an owner or None, the pairs, and whether a request begins. Returns the new set."},
    {"leave_labels", leave_labels, METH_O, "Goes back to before the owner's latest set."},
    {"current_labels", current_labels, METH_NOARGS, "The context's set, or None."},
    {"swap_labels", swap_labels, METH_O, "Makes a set or None current, and returns the old one."},
    {"current_route", current_route, METH_NOARGS,
     "Its entry. False while unknown, and None outside requests."},
    {"name_route", name_route, METH_O, "Gives the current request its route."},
    {NULL, NULL, 0, NULL},
};
