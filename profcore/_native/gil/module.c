#include "cpython/layout.h"

#include "gil/module.h"

#include "base/clock.h"
#include "capture/python_frames.h"
#include "collector/collector.h"
#include "collector/rss.h"
#include "collector/threads.h"
#include "cpython/code_cache.h"
#include "cpython/code_digest.h"
#include "cpython/interpreter.h"
#include "cpython/line_table.h"
#include "heap/python_hooks.h"
#include "heap/sampler.h"
#include "os/environment.h"

#define CHECKED_FRAMES 64

static destructor free_code_object;

/* Unlike a code watcher, this exists on every version and covers every interpreter. */
static void on_code_freed(PyObject *code) {
#ifdef Py_GIL_DISABLED
    pc_code_will_be_freed((uint64_t)code);
#else
    /* The collector takes a count of 0 for freed memory, which it is not until the copy is made. */
    Py_SET_REFCNT(code, 1);
    pc_code_will_be_freed((uint64_t)code);
    Py_SET_REFCNT(code, 0);
#endif
    free_code_object(code);
}

static PyObject *add_record(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned int kind;
    PyObject *payload;
    if (!PyArg_ParseTuple(arguments, "IS", &kind, &payload))
        return NULL;
    pc_spool_add(kind, PyBytes_AS_STRING(payload), (size_t)PyBytes_GET_SIZE(payload), NULL, 0);
    Py_RETURN_NONE;
}

/* Both may run for each call of a decorated function, so they parse their arguments by hand. */
static bool parse_key(PyObject *const *arguments, Py_ssize_t count, struct pc_standing_key *key) {
    if (!count)
        return PyErr_BadArgument();
    *key = (struct pc_standing_key){PC_PYTHON_KEYS, PyLong_AsUnsignedLongLongMask(arguments[0])};
    return key->number != UINT64_MAX || !PyErr_Occurred();
}

static PyObject *stand(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    struct pc_standing_key key;
    if (count != 3 || !PyBytes_Check(arguments[2]))
        return PyErr_Format(PyExc_TypeError, "stand() takes a key, a kind and bytes");
    long kind = PyLong_AsLong(arguments[1]);
    if ((kind == -1 && PyErr_Occurred()) || !parse_key(arguments, count, &key))
        return NULL;
    pc_stand(key, false, (uint32_t)kind, PyBytes_AS_STRING(arguments[2]),
             (size_t)PyBytes_GET_SIZE(arguments[2]), NULL, 0);
    Py_RETURN_NONE;
}

static PyObject *retire(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    struct pc_standing_key key;
    if (!parse_key(arguments, count, &key))
        return NULL;
    return PyBool_FromLong(pc_retire(key));
}

static PyObject *set_variable(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name, *value = NULL;
    if (!PyArg_ParseTuple(arguments, "y|y", &name, &value))
        return NULL;
    return pc_environment_set(name, value) ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *on_collection(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                               Py_ssize_t count) {
    PyThreadState *state = PyThreadState_Get();
    bool starts = count && PyUnicode_Check(arguments[0]) &&
                  PyUnicode_CompareWithASCIIString(arguments[0], "start") == 0;
    if (pc_python_is_readable)
        pc_python_set_gc_frame(starts ? (uint64_t)state : 0, pc_current_frame(state));
    Py_RETURN_NONE;
}

static PyObject *thread_started(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    pc_count_thread();
    if (!pc_threads_have_sideband())
        pc_collector_add_thread(pc_tid());
    Py_RETURN_NONE;
}

/* gevent replaces the interpreter's own function for this. */
static PyObject *thread_ident(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLong(PyThread_get_thread_ident());
}

/* Nobody can read a thread's clock once it has gone. */
static PyObject *thread_ending(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    struct pc_slot *slot = pc_own_slot();
    if (slot) {
        slot->final_cpu_ns = pc_thread_cpu(0);
        slot->ended_ns = pc_now();
    }
    Py_RETURN_NONE;
}

static PyObject *hook_allocators(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    if (pc_heap_is_sampled())
        pc_python_hooks_ensure();
    Py_RETURN_NONE;
}

static PyObject *note_rss(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    pc_rss_note();
    Py_RETURN_NONE;
}

static PyObject *code_digest(PyObject *Py_UNUSED(module), PyObject *code) {
    return PyLong_FromUnsignedLongLong(
        PyCode_Check(code) ? pc_code_digest((uint64_t)code, pc_read_directly).hash : 0);
}

static PyObject *describe_frame(const struct pc_python_frame *frame) {
    struct pc_code *code = pc_code_copy(frame->code, pc_read_directly);
    int64_t index;
    if (!code || !pc_code_index(code, frame->instruction, pc_read_directly, &index)) {
        free(code);
        Py_RETURN_NONE;
    }
    uint32_t line =
        pc_line_at(code->bytes + code->text_size, code->table_size, code->first_line, index);
    PyObject *name = PyBytes_FromStringAndSize((char *)code->bytes, (Py_ssize_t)code->name_size);
    free(code);
    return Py_BuildValue("NI", name, line);
}

/* Gives `check` an address up to which the C stack is surely the caller's, on whatever stack. */
static PyObject *call_with_stack_top(PyObject *Py_UNUSED(module), PyObject *check) {
    volatile char top = 0;
    return PyObject_CallFunction(check, "K", (unsigned long long)&top);
}

/* Walks the caller's own frames as the handler would, for comparison with sys._getframe(). The walk
 * tears at `stack_top`, and what it found until then counts.
 * Only the code objects in `expected`, a set of addresses, are known to be safe to read. */
static PyObject *walk_frames(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct pc_python_frame frames[CHECKED_FRAMES] = {0};
    struct pc_python_walk walk = {.frames = frames, .capacity = CHECKED_FRAMES};
    PyObject *expected;
    unsigned long long stack_top;
    if (!PyArg_ParseTuple(arguments, "OK", &expected, &stack_top))
        return NULL;
    PyThreadState *state = PyThreadState_Get();
    PyObject *found = PyList_New(0);
    /* These fields follow the ones that the walk uses, so they move if those do. */
    if (!found || state->thread_id != PyThread_get_thread_ident() ||
        state->id != PyThreadState_GetID(state))
        return found;
    bool was_readable = pc_python_is_readable;
    pc_python_is_readable = true;
    pc_python_walk_own(&walk, (uint64_t)&walk, stack_top, false);
    pc_python_is_readable = was_readable;
    for (size_t i = 0; i < CHECKED_FRAMES && frames[i].address; i++) {
        PyObject *address = PyLong_FromUnsignedLongLong(frames[i].code);
        int known = address ? PySet_Contains(expected, address) : -1;
        PyObject *frame = known > 0 ? describe_frame(&frames[i]) : NULL;
        bool failed = known < 0 || (known && (!frame || PyList_Append(found, frame)));
        Py_XDECREF(address);
        Py_XDECREF(frame);
        if (failed) {
            Py_DECREF(found);
            return NULL;
        }
    }
    return found;
}

static PyObject *trust_layout(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    if (!free_code_object) {
        free_code_object = PyCode_Type.tp_dealloc;
        PyCode_Type.tp_dealloc = on_code_freed;
    }
    pc_python_is_readable = true;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"add_record", add_record, METH_VARARGS, "Appends a record to the spool."},
    {"stand", (PyCFunction)(void (*)(void))stand, METH_FASTCALL,
     "Takes a key, a kind and a payload: a record that each segment repeats."},
    {"retire", (PyCFunction)(void (*)(void))retire, METH_FASTCALL,
     "Ends what stands under the key. Ignores further arguments, as a callback must."},
    {"set_variable", set_variable, METH_VARARGS, "Without a value, removes it."},
    {"on_collection", (PyCFunction)(void (*)(void))on_collection, METH_FASTCALL,
     "Lets profcore mark garbage collections in its stacks."},
    {"thread_started", thread_started, METH_NOARGS, "Call it on a new thread."},
    {"thread_ident", thread_ident, METH_NOARGS, "The identity of the real thread."},
    {"thread_ending", thread_ending, METH_NOARGS, "Call it on a thread that is about to end."},
    {"hook_allocators", hook_allocators, METH_NOARGS, "If the heap is sampled, and need be."},
    {"note_rss", note_rss, METH_NOARGS, "Writes the size of the resident set, if it has changed."},
    {"code_digest", code_digest, METH_O, "What the spool would hold of this code object."},
    {"call_with_stack_top", call_with_stack_top, METH_O, "Bounds the stack for walk_frames."},
    {"walk_frames", walk_frames, METH_VARARGS, "The name and line of the caller's frames."},
    {"trust_layout", trust_layout, METH_NOARGS, "Turns the reading of Python frames on."},
    {NULL, NULL, 0, NULL},
};

int pc_add_gil_functions(uintptr_t address) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = (PyObject *)address;
    bool failed = PyModule_AddFunctions(module, functions) ||
                  PyModule_AddFunctions(module, pc_task_functions) ||
                  PyModule_AddFunctions(module, pc_label_functions) ||
                  PyModule_AddFunctions(module, pc_fork_functions);
    PyErr_Clear();
    PyGILState_Release(gil);
    return -failed;
}
