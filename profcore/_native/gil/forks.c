/* Forks that run none of Python's hooks, as uWSGI makes its workers. The child drops its
 * parent's state at once, and tells the Python side as soon as it runs Python code. A child that
 * only goes on to an exec never starts a thread or a spool. */
#include "cpython/layout.h"

#include "gil/module.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "capture/handler.h"
#include "heap/imports.h"
#include "spool/control.h"

enum fork_kind { NO_FORK, BY_PYTHON, BY_C }; /* as in profcore/record/process.py */

static PyObject *on_fork, *on_c_exit;
static _Atomic int own_pid;
static _Atomic enum fork_kind unclaimed;
static _Atomic uintptr_t announcing_thread;
static _Atomic bool call_is_pending, has_children;

static void call(PyObject *function) {
    if (!function)
        return;
    PyObject *result = PyObject_CallNoArgs(function);
    if (!result)
        PyErr_WriteUnraisable(function);
    Py_XDECREF(result);
}

static int tell_python(void *Py_UNUSED(unused)) {
    call_is_pending = false;
    if (unclaimed && PyInterpreterState_Get() == PyInterpreterState_Main())
        call(on_fork);
    return 0;
}

static bool is_announced(void) {
    return announcing_thread == (uintptr_t)pthread_self();
}

/* Has the child call into Python soon, by a pending call. It is queued before the fork, as in the
 * child a thread that is gone may hold the queue's lock. In the parent it does nothing. Only the
 * main thread runs such calls. */
static void before_fork(void) {
    has_children = true;
    pc_imports_before_fork();
    if (!is_announced() && pc_tid() == getpid() && Py_IsInitialized() &&
        !atomic_exchange(&call_is_pending, true))
        call_is_pending = Py_AddPendingCall(tell_python, NULL) == 0;
}

static void in_parent(void) {
    pc_imports_after_fork();
    if (is_announced())
        announcing_thread = 0;
}

static void in_child(void) {
    unclaimed = is_announced() ? BY_PYTHON : BY_C;
    announcing_thread = 0;
    has_children = false;
    own_pid = getpid();
    pc_handler_configure((struct pc_settings){0}); /* first, as the handler uses all the rest */
    pc_reset_after_fork();
}

static bool runs_no_python(const PyThreadState *state) {
    return state && pc_current_frame(state) == pc_base_frame(state);
}

/* uWSGI's master exits without finalizing Python, and its workers have left their run to it. */
static void finish_without_finalizing(void) {
    if (!has_children || pc_tid() != own_pid || !Py_IsInitialized() ||
        !runs_no_python(PyGILState_GetThisThreadState()))
        return;
    PyGILState_STATE gil = PyGILState_Ensure();
    call(on_c_exit);
    PyGILState_Release(gil);
}

static void at_exit(void) {
    finish_without_finalizing();
    if (own_pid == getpid())
        pc_control_record_exit();
}

static PyObject *follow_forks(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *in_new_child, *at_c_exit;
    if (!PyArg_ParseTuple(arguments, "OO", &in_new_child, &at_c_exit))
        return NULL;
    /* Another interpreter may be gone by the time of the call. */
    if (!on_fork && PyInterpreterState_Get() == PyInterpreterState_Main()) {
        on_fork = Py_NewRef(in_new_child);
        on_c_exit = Py_NewRef(at_c_exit);
    }
    if (own_pid)
        Py_RETURN_NONE;
    own_pid = getpid();
    if (pthread_atfork(before_fork, in_parent, in_child) || atexit(at_exit))
        return PyErr_NoMemory();
    Py_RETURN_NONE;
}

static PyObject *announce_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    announcing_thread = (uintptr_t)pthread_self();
    Py_RETURN_NONE;
}

/* _Fork and a bare clone run not even libc's hooks. */
static void notice_bare_fork(void) {
    if (own_pid && own_pid != getpid())
        in_child();
}

static PyObject *is_new_child(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    notice_bare_fork();
    return PyBool_FromLong(unclaimed);
}

static PyObject *claim_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    notice_bare_fork();
    return PyLong_FromLong(atomic_exchange(&unclaimed, NO_FORK));
}

static PyObject *has_forked(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(has_children);
}

PyMethodDef pc_fork_functions[] = {
    {"follow_forks", follow_forks, METH_VARARGS,
     "Takes what to call in a child that C forked, and at an exit that Python does not see."},
    {"announce_fork", announce_fork, METH_NOARGS, "This thread's next fork runs Python's hooks."},
    {"is_new_child", is_new_child, METH_NOARGS, "Whether there is a fork to claim."},
    {"has_forked", has_forked, METH_NOARGS, "Whether this process has forked a child."},
    {"claim_fork", claim_fork, METH_NOARGS, "Tells, once, who forked this process."},
    {NULL, NULL, 0, NULL},
};
