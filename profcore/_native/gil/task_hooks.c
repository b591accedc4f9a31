/* Wraps the C functions through which every step of an asyncio task passes, on any
 * event loop. Once wrapped they stay so, and only pass calls on while no recorder runs. */
#include "cpython/layout.h"

#include "gil/module.h"

#include "cpython/interpreter.h"
#include "gil/awaits.h"

/* Keeps the work's stack space out of the wrapper's frame, which stays during the step. */
#define NOT_INLINED __attribute__((noinline))

enum detail { NOTHING, NAMES, AWAITS };

static _Atomic enum detail detail;
static PyTypeObject *task_type;
static PyObject *task_of_step; /* a descriptor */
static struct {
    initproc create;
    ternaryfunc step;
    PyCFunction wake;
    destructor free;
} original;

static bool is_followed(PyObject *task) {
    return detail != NOTHING && task && PyObject_TypeCheck(task, task_type);
}

static void report_suspension(PyObject *task, int tid) {
    if (pc_awaits_is_done(task))
        pc_task_freed((uint64_t)task);
    else if (detail == AWAITS)
        pc_awaits_report_suspension(task, tid);
    PyErr_Clear();
}

NOT_INLINED static void end_step(PyObject *task, uint64_t previous) {
    if (!is_followed(task))
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    pc_awaits_report_name(task);
    pc_task_leave(previous);
    report_suspension(task, 0);
    PyErr_Restore(type, value, traceback);
}

static void end_adopted_step(void) {
    PyObject *task = Py_XNewRef((PyObject *)pc_task_adopted());
    end_step(task, 0);
    Py_XDECREF(task);
}

NOT_INLINED static uint64_t begin_step(PyObject *task) {
    if (!is_followed(task))
        return 0;
    end_adopted_step();
    pc_awaits_report_name(task);
    return pc_task_enter((uint64_t)task, false);
}

/* The first step, and each one after a bare yield. */
PC_HIDDEN_HOOK static PyObject *on_step(PyObject *step, PyObject *arguments, PyObject *keywords) {
    PyObject *task = Py_TYPE(task_of_step)->tp_descr_get(task_of_step, step, NULL);
    uint64_t previous = begin_step(task);
    PyObject *result = original.step(step, arguments, keywords);
    end_step(task, previous);
    Py_XDECREF(task);
    return result;
}

/* A step after the future that the task awaited. The function object holds the task. */
PC_HIDDEN_HOOK static PyObject *on_wake(PyObject *task, PyObject *future) {
    uint64_t previous = begin_step(task);
    PyObject *result = original.wake(task, future);
    end_step(task, previous);
    return result;
}

/* An eager task takes its first step here. */
PC_HIDDEN_HOOK static int on_create(PyObject *task, PyObject *arguments, PyObject *keywords) {
    if (!is_followed(task))
        return original.create(task, arguments, keywords);
    bool eager = keywords && PyDict_GetItemString(keywords, "eager_start") == Py_True;
    pc_task_created((uint64_t)task);
    uint64_t previous = eager ? pc_task_enter((uint64_t)task, false) : 0;
    int result = original.create(task, arguments, keywords);
    if (eager)
        end_step(task, previous);
    if (result < 0) {
        pc_task_freed((uint64_t)task);
    } else if (!eager && detail == AWAITS) {
        pc_awaits_report_name(task);
        report_suspension(task, 0);
    }
    return result;
}

PC_HIDDEN_HOOK static void on_free(PyObject *task) {
    pc_task_freed((uint64_t)task);
    original.free(task);
}

static PyObject *hook_tasks(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyTypeObject *type, *step_type;
    PyCFunctionObject *wake;
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyType_Type, &type, &PyType_Type, &step_type,
                          &PyCFunction_Type, &wake))
        return NULL;
    if (task_type)
        return PyBool_FromLong(type == task_type);
    if (!pc_awaits_prepare(type) ||
        !(task_of_step = PyObject_GetAttrString((PyObject *)step_type, "__self__")))
        return NULL;
    PyObject *initializer = PyDict_GetItemString(type->tp_dict, "__init__");
    if (wake->m_ml->ml_flags != METH_O || !step_type->tp_call || !initializer ||
        !Py_IS_TYPE(initializer, &PyWrapperDescr_Type) || !Py_TYPE(task_of_step)->tp_descr_get)
        Py_RETURN_FALSE;
    pc_tasks_start();
    task_type = (PyTypeObject *)Py_NewRef(type);
    original.create = type->tp_init;
    original.step = step_type->tp_call;
    original.wake = wake->m_ml->ml_meth;
    original.free = type->tp_dealloc;
    atomic_thread_fence(memory_order_seq_cst);
    type->tp_dealloc = on_free;
    /* Subclasses reach the initializer through its descriptor. */
    ((PyWrapperDescrObject *)initializer)->d_wrapped = (void *)(type->tp_init = on_create);
    step_type->tp_call = on_step;
    wake->m_ml->ml_meth = on_wake;
    Py_RETURN_TRUE;
}

static PyObject *follow_tasks(PyObject *Py_UNUSED(module), PyObject *wanted) {
    long value = PyLong_AsLong(wanted);
    if (PyErr_Occurred())
        return NULL;
    detail = task_type && pc_python_is_readable ? (enum detail)value : NOTHING;
    if (detail == NOTHING)
        pc_tasks_stop();
    return PyBool_FromLong(detail != NOTHING);
}

static PyObject *register_task(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *task;
    int tid;
    if (!PyArg_ParseTuple(arguments, "Oi", &task, &tid))
        return NULL;
    if (is_followed(task)) {
        pc_awaits_report_name(task);
        report_suspension(task, tid);
    }
    Py_RETURN_NONE;
}

static PyObject *adopt_task(PyObject *Py_UNUSED(module), PyObject *task) {
    if (!is_followed(task))
        Py_RETURN_NONE;
    pc_awaits_report_name(task);
    return PyBool_FromLong(pc_task_enter((uint64_t)task, true) != (uint64_t)task);
}

static PyObject *release_task(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    end_adopted_step();
    Py_RETURN_NONE;
}

static PyObject *set_task_scope(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long address;
    long long expected;
    unsigned int token;
    if (!PyArg_ParseTuple(arguments, "KLI", &address, &expected, &token))
        return NULL;
    return PyLong_FromUnsignedLong(pc_task_set_scope(address, expected, token));
}

PyMethodDef pc_task_functions[] = {
    {"hook_tasks", hook_tasks, METH_VARARGS, "Takes the types of a task and a step, and a waker."},
    {"follow_tasks", follow_tasks, METH_O, "Follows nothing (0), names (1) or awaits too (2)."},
    {"register_task", register_task, METH_VARARGS, "Reads a task of the thread with this id."},
    {"adopt_task", adopt_task, METH_O, "True if the running task's step began unseen."},
    {"release_task", release_task, METH_NOARGS, "The adopted step has ended."},
    {"set_task_scope", set_task_scope, METH_VARARGS, "See pc_task_set_scope."},
    {NULL, NULL, 0, NULL},
};
