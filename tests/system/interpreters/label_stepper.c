/* Reads the labels after every instruction, by the processor's trap flag, as the handler does. */
#include "cpython/layout.h"

#include <signal.h>
#include <ucontext.h>

#include "capture/labels.c"
#include "capture/own_state.c"
#include "gil/label_sets.c"

#define EXPORT __attribute__((visibility("default")))
#define TRAP_FLAG 0x100

static volatile bool stepping;
static char seen[1 << 16], last[1 << 16]; /* a line for each change, and the last one's text */
_Atomic bool pc_python_is_readable;

void pc_spool_add(enum pc_record_kind kind, const void *head, size_t head_size, const void *tail,
                  size_t tail_size) {
}

bool pc_read_in_handler(uint64_t address, void *out, size_t size) {
    abort();
}

static void on_step(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_EFL] = (registers[REG_EFL] & ~TRAP_FLAG) | (stepping ? TRAP_FLAG : 0);
    static uint8_t copy[sizeof last];
    struct pc_found_labels found = pc_labels_of_own_thread();
    char *text = (char *)copy + sizeof found.head;
    copy[pc_labels_copy(&found, copy) ? found.size : sizeof found.head] = 0;
    if (strcmp(text, last) && strlen(seen) + strlen(text) + 2 < sizeof seen)
        strcat(strcat(seen, strcpy(last, text)), "\n");
}

EXPORT PyObject *functions(void) {
    PyThreadState *state = PyEval_SaveThread();
    pc_python_is_readable = pc_own_state_locate();
    PyEval_RestoreThread(state);
    PyObject *module = PyModule_New("gil");
    PyModule_AddFunctions(module, pc_label_functions);
    return module;
}

EXPORT PyObject *step_through(PyObject *function) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    stepping = true;
    raise(SIGTRAP);
    Py_XDECREF(PyObject_CallNoArgs(function));
    stepping = false;
    return PyBytes_FromString(seen);
}
