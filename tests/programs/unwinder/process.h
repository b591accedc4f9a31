/* process.h: unwinds the test program itself, and prints stacks for Python to judge. */
#include <stdio.h>
#include <ucontext.h>

#include "unwind/unwind.h"

#ifdef __x86_64__
#define SP_COLUMN 7
#else
#define SP_COLUMN 31
#endif

struct sample {
    struct pc_registers registers;
    struct pc_stack_copy stack;
};

extern bool frame_pointers_only, waiting;

/* Reads /proc/self/maps. Call it again once more code is mapped. */
void load_modules(void);
void forget_modules(void);
const struct pc_code_range *find_code(void *unused, uint64_t address);

/* Copies the stack as the profiler does. For a signal handler. */
struct sample take_sample(const ucontext_t *context);
size_t unwind_sample(const struct sample *sample, struct pc_native_frame *frames, size_t capacity,
                     enum pc_unwind_end *end);
/* One line of tab-separated fields: how it ended, then PATH@ADDRESS for each frame. */
void print_sample(const struct sample *sample);
