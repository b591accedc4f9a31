#include "cpython/layout.h"

#include "capture/own_state.h"

#if PC_PYTHON_SINCE(15) && defined(__GLIBC__)
/* The state is in a thread-local variable, which a shared libpython reaches by __tls_get_addr.
 * In glibc, that may call malloc and free after any dlopen. But the variables of a library that
 * was loaded with the program lie at the same distance from every thread's descriptor. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>

static uintptr_t distance;

/* Null when the calling thread has no variables of that library yet. */
static void *const *variables_of(void *library) {
    void *variables = NULL;
    return dlinfo(library, RTLD_DI_TLS_DATA, &variables) ? NULL : variables;
}

static void *distance_to_variables(void *library) {
    uintptr_t variables = (uintptr_t)variables_of(library);
    return variables ? (void *)(variables - (uintptr_t)pthread_self()) : NULL;
}

static bool same_distance_in_a_new_thread(void *library) {
    pthread_t thread;
    sigset_t all, before;
    void *there = NULL;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, distance_to_variables, library);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_join(thread, &there);
    return there && there == distance_to_variables(library);
}

static size_t size_of_variables(const ElfW(Ehdr) * header) {
    const ElfW(Phdr) *segments = (const ElfW(Phdr) *)((const char *)header + header->e_phoff);
    for (size_t i = 0; i < header->e_phnum; i++)
        if (segments[i].p_type == PT_TLS)
            return segments[i].p_memsz;
    return 0;
}

bool pc_own_state_locate(void) {
    const void *state = PyGILState_GetThisThreadState();
    Dl_info file;
    void *library;
    /* Unlike a function's or a type's address, this one cannot be a stand-in in the program. */
    if (!state || !dladdr1(Py_GetCopyright(), &file, &library, RTLD_DL_LINKMAP) ||
        !same_distance_in_a_new_thread(library))
        return false;
    /* Without the GIL, only the wanted variable holds the state. */
    void *const *variables = variables_of(library);
    size_t count = size_of_variables(file.dli_fbase) / sizeof *variables, matches = 0;
    uintptr_t found = 0;
    for (size_t i = 0; i < count; i++)
        if (variables[i] == state) {
            found = (uintptr_t)&variables[i] - (uintptr_t)pthread_self();
            matches++;
        }
    if (matches == 1)
        distance = found;
    return matches == 1;
}

const void *pc_own_state(void) {
    return distance ? *(void *const *)((uintptr_t)pthread_self() + distance) : NULL;
}
#else
bool pc_own_state_locate(void) {
    return true;
}

const void *pc_own_state(void) {
    return PyGILState_GetThisThreadState();
}
#endif
