/* All that differs between CPython versions. Include it before any other header. What is not marked
 * signal-safe needs the GIL, or a copy. */
#pragma once

#define Py_BUILD_CORE_MODULE 1

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wsign-compare"
#include <Python.h>
#include <internal/pycore_context.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#endif
#pragma GCC diagnostic pop

#include "base/common.h"
#include "cpython/jit_trace.h"

#define PC_PYTHON_SINCE(minor) (PY_VERSION_HEX >= (0x03000000 | (minor) << 16))

/* Each entry into the evaluator puts a frame with this owner on the C stack. On 3.11 it puts
 * only a _PyCFrame there. */
#if PC_PYTHON_SINCE(14)
#define PC_ENTRY_OWNER FRAME_OWNED_BY_INTERPRETER
#elif PC_PYTHON_SINCE(12)
#define PC_ENTRY_OWNER FRAME_OWNED_BY_CSTACK
#endif

#define PC_FRAME_HEADER_SIZE offsetof(_PyInterpreterFrame, localsplus)
#define PC_GENERATOR_FRAME_OFFSET offsetof(PyGenObject, gi_iframe)
#define PC_CODE_UNIT_SIZE 2

PC_SIGNAL_SAFE static inline uint64_t pc_frame_code(const _PyInterpreterFrame *frame) {
#if PC_PYTHON_SINCE(14)
    const uint64_t tag_bits = 3;
    return frame->f_executable.bits & ~tag_bits;
#elif PC_PYTHON_SINCE(13)
    return (uint64_t)frame->f_executable;
#else
    return (uint64_t)frame->f_code;
#endif
}

/* Before 3.13, a frame that has not started points one unit before its code. */
PC_SIGNAL_SAFE static inline uint64_t pc_frame_instruction(const _PyInterpreterFrame *frame) {
#if PC_PYTHON_SINCE(13)
    return (uint64_t)frame->instr_ptr;
#else
    return (uint64_t)frame->prev_instr;
#endif
}

/* A borrowed reference, or NULL. With the GIL, of a frame that does not run. */
static inline PyObject *pc_frame_local(const _PyInterpreterFrame *frame, int index) {
#if PC_PYTHON_SINCE(14)
    const uint64_t tag_bits = 3, bits = frame->localsplus[index].bits;
    return (bits & tag_bits) == tag_bits ? NULL : (PyObject *)(bits & ~tag_bits);
#else
    return frame->localsplus[index];
#endif
}

/* Only for the calling thread, with the GIL. */
static inline uint64_t pc_current_frame(const PyThreadState *state) {
#if PC_PYTHON_SINCE(13)
    return (uint64_t)state->current_frame;
#else
    return (uint64_t)state->cframe->current_frame;
#endif
}

/* What a whole chain ends at, besides NULL. */
PC_SIGNAL_SAFE static inline uint64_t pc_base_frame(const PyThreadState *state) {
#if PC_PYTHON_SINCE(15)
    return (uint64_t)state->base_frame;
#else
    (void)state;
    return 0;
#endif
}

/* The JIT's trace that the thread runs, or 0. 3.13 does not tell, so any thread may run one. */
PC_SIGNAL_SAFE static inline uint64_t pc_executor(const PyThreadState *state) {
#if PC_PYTHON_SINCE(14)
    return (uint64_t)state->current_executor;
#else
    (void)state;
    return PC_PYTHON_SINCE(13) ? PC_ANY_EXECUTOR : 0;
#endif
}

/* Whether CPython's signal handler has run since the main thread last looked. */
PC_SIGNAL_SAFE static inline bool pc_python_has_signal(void) {
#if PC_PYTHON_SINCE(12)
    return *(volatile int *)&_PyRuntime.signals.is_tripped;
#else
    return *(volatile int *)&_PyRuntime.ceval.signals_pending;
#endif
}

static inline size_t pc_code_frame_size(const PyCodeObject *code) {
    return PC_FRAME_HEADER_SIZE +
           sizeof(PyObject *) * ((size_t)code->co_nlocalsplus + (size_t)code->co_stacksize);
}

static inline struct _gil_runtime_state *pc_main_gil(void) {
#if PC_PYTHON_SINCE(12)
    return PyInterpreterState_Main()->ceval.gil;
#else
    return &_PyRuntime.ceval.gil;
#endif
}
