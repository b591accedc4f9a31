#include "cpython/layout.h"

#include "gil/awaits.h"

#define CHAIN_MAX 256
#define NAME_CHARACTERS_MAX 1000
#define NESTED_GATHERS_MAX 8

/* The base type's own descriptors, which no subclass can override. */
static struct {
    PyTypeObject *type;
    PyObject *get_name, *done, *coroutine, *waiter, *get_context;
    PyObject *cr_await, *gi_yieldfrom, *ag_await;
} known;

/* asyncio's coroutines that wait for tasks through a plain future, and where they hold them. */
static const struct {
    const char *function, *variable, *attribute;
} waits_for_tasks[] = {
    {"TaskGroup.__aexit__", "self", "_tasks"},
    {"TaskGroup._aexit", "self", "_tasks"},
    {"_wait", "fs", NULL},
    {"wait_for", "fut", NULL},
};

bool pc_awaits_prepare(PyTypeObject *task_type) {
#define LOOK_UP(field, type, name) (known.field = PyObject_GetAttrString((PyObject *)(type), name))
    known.type = task_type;
    if (PC_PYTHON_SINCE(12) && !LOOK_UP(get_context, task_type, "get_context"))
        return false;
    return LOOK_UP(get_name, task_type, "get_name") && LOOK_UP(done, task_type, "done") &&
           LOOK_UP(coroutine, task_type, "_coro") && LOOK_UP(waiter, task_type, "_fut_waiter") &&
           LOOK_UP(cr_await, &PyCoro_Type, "cr_await") &&
           LOOK_UP(gi_yieldfrom, &PyGen_Type, "gi_yieldfrom") &&
           LOOK_UP(ag_await, &PyAsyncGen_Type, "ag_await");
}

static PyObject *get(PyObject *descriptor, PyObject *object) {
    return Py_TYPE(descriptor)->tp_descr_get(descriptor, object, NULL);
}

bool pc_awaits_is_done(PyObject *task) {
    PyObject *done = PyObject_CallOneArg(known.done, task);
    Py_XDECREF(done);
    return done != Py_False;
}

void pc_awaits_report_name(PyObject *task) {
    PyObject *name = PyObject_CallOneArg(known.get_name, task);
    Py_hash_t hash = name && PyUnicode_Check(name) ? PyUnicode_Type.tp_hash(name) : -1;
    if (hash != -1 && !pc_task_is_named((uint64_t)task, hash)) {
        PyObject *start = PyUnicode_Substring(name, 0, NAME_CHARACTERS_MAX);
        if (start && PyUnicode_GET_LENGTH(name) > NAME_CHARACTERS_MAX)
            Py_SETREF(start, PyUnicode_FromFormat("%U%c", start, 0x2026));
        PyObject *text = start ? PyUnicode_AsEncodedString(start, "utf-8", "surrogatepass") : NULL;
        if (text)
            pc_task_name((uint64_t)task, hash, PyBytes_AS_STRING(text),
                         (size_t)PyBytes_GET_SIZE(text));
        Py_XDECREF(text);
        Py_XDECREF(start);
    }
    Py_XDECREF(name);
    PyErr_Clear();
}

/* The descriptor for what a coroutine or generator awaits. NULL for anything else. */
static PyObject *await_descriptor(PyObject *object) {
    return PyCoro_CheckExact(object)       ? known.cr_await
           : PyGen_CheckExact(object)      ? known.gi_yieldfrom
           : PyAsyncGen_CheckExact(object) ? known.ag_await
                                           : NULL;
}

/* The interpreter's awaitables that only pass calls on, such as that of `async for`. */
static bool is_adapter(PyObject *object) {
    const char *name = Py_TYPE(object)->tp_name;
    return !PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE) && PyObject_IS_GC(object) &&
           (!strncmp(name, "async_generator_a", strlen("async_generator_a")) ||
            !strcmp(name, "coroutine_wrapper") || !strcmp(name, "anext_awaitable"));
}

static int take_first(PyObject *referent, void *out) {
    *(PyObject **)out = Py_NewRef(referent);
    return 1;
}

/* Returns the innermost frame, which lives as long as the task stays suspended. */
static const _PyInterpreterFrame *walk_chain(PyObject *task, struct pc_suspension *suspension) {
    const _PyInterpreterFrame *frame = NULL;
    PyObject *object = get(known.coroutine, task);
    for (int i = 0; object && i < CHAIN_MAX; i++) {
        PyObject *next = NULL, *descriptor = await_descriptor(object);
        if (descriptor && ((PyGenObject *)object)->gi_frame_state < FRAME_EXECUTING) {
            frame = (const _PyInterpreterFrame *)((char *)object + PC_GENERATOR_FRAME_OFFSET);
            suspension->chain[suspension->depth++] =
                (struct pc_await){pc_frame_code(frame), pc_frame_instruction(frame)};
            next = get(descriptor, object);
        } else if (is_adapter(object)) {
            Py_TYPE(object)->tp_traverse(object, take_first, &next);
        }
        Py_SETREF(object, next);
    }
    Py_XDECREF(object);
    return frame;
}

static PyObject *attribute_of(PyObject *object, const char *name) {
    PyObject *key = PyUnicode_InternFromString(name);
    PyObject *value = key ? PyObject_GenericGetAttr(object, key) : NULL;
    Py_XDECREF(key);
    PyErr_Clear();
    return value;
}

/* Adds the unfinished tasks in a task, a gathering future or a collection of those. */
static void add_tasks(PyObject *object, struct pc_buffer *tasks, int levels) {
    if (PyObject_TypeCheck(object, known.type)) {
        if (!pc_awaits_is_done(object))
            pc_buffer_add(tasks, &object, sizeof object);
        return;
    }
    PyObject *inner = NULL;
    if (PyList_CheckExact(object) || PyAnySet_CheckExact(object))
        inner = PySequence_List(object);
    else if (levels && !strcmp(Py_TYPE(object)->tp_name, "_GatheringFuture"))
        inner = attribute_of(object, "_children");
    for (Py_ssize_t i = 0; levels && inner && PyList_Check(inner) && i < Py_SIZE(inner); i++)
        add_tasks(PyList_GET_ITEM(inner, i), tasks, levels - 1);
    Py_XDECREF(inner);
}

static PyObject *variable_of(const _PyInterpreterFrame *frame, const char *name) {
    const PyCodeObject *code = (const PyCodeObject *)pc_frame_code(frame);
    for (int i = 0; i < code->co_nlocalsplus; i++)
        if (!PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(code->co_localsplusnames, i),
                                              name)) {
            PyObject *value = pc_frame_local(frame, i);
            return value && PyCell_Check(value) ? PyCell_GET(value) : value;
        }
    return NULL;
}

static bool is_in_asyncio(const PyCodeObject *code) {
    const char *file = PyUnicode_AsUTF8(code->co_filename);
    return file && strstr(file, "asyncio/task");
}

static void add_tasks_of_frame(const _PyInterpreterFrame *frame, struct pc_buffer *tasks) {
    const PyCodeObject *code = (const PyCodeObject *)pc_frame_code(frame);
    for (size_t i = 0; i < Py_ARRAY_LENGTH(waits_for_tasks); i++) {
        if (PyUnicode_CompareWithASCIIString(code->co_qualname, waits_for_tasks[i].function) ||
            !is_in_asyncio(code))
            continue;
        PyObject *holder = Py_XNewRef(variable_of(frame, waits_for_tasks[i].variable));
        if (holder && waits_for_tasks[i].attribute)
            Py_SETREF(holder, attribute_of(holder, waits_for_tasks[i].attribute));
        if (holder)
            add_tasks(holder, tasks, NESTED_GATHERS_MAX);
        Py_XDECREF(holder);
        return;
    }
}

/* A task of Python 3.11 hides its context. That is the current one after its step, and a copy of
 * the current one as it is made. */
static struct pc_found_labels labels_of(PyObject *task, bool is_bystander) {
    if (!pc_label_lookup.variable || (is_bystander && !known.get_context))
        return (struct pc_found_labels){0};
    PyObject *context = known.get_context ? PyObject_CallOneArg(known.get_context, task)
                                          : Py_XNewRef(PyThreadState_Get()->context);
    struct pc_found_labels labels =
        pc_labels_of_context(context && PyContext_CheckExact(context) ? (uint64_t)context : 0);
    Py_XDECREF(context);
    return labels;
}

void pc_awaits_report_suspension(PyObject *task, int tid) {
    struct pc_await chain[CHAIN_MAX];
    struct pc_suspension suspension = {.tid = tid, .chain = chain};
    const _PyInterpreterFrame *innermost = walk_chain(task, &suspension);
    PyObject *waiter = get(known.waiter, task);
    if (waiter && waiter != Py_None) {
        add_tasks(waiter, &suspension.awaited, NESTED_GATHERS_MAX);
        if (innermost && !suspension.awaited.size)
            add_tasks_of_frame(innermost, &suspension.awaited);
    }
    suspension.labels = labels_of(task, tid);
    pc_task_suspended((uint64_t)task, &suspension);
    pc_buffer_clear(&suspension.awaited);
    Py_XDECREF(waiter);
}
