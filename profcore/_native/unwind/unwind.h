/* From registers and a stack copy to native frames, by DWARF's call frame information (CFI). A pure
 * function of its input, for either architecture on any machine. Any thread, outside the handler;
 * the collector calls it, and Python does for perf's samples. */
#pragma once

#include "unwind/image.h"

enum pc_arch { PC_ARCH_X86_64, PC_ARCH_AARCH64 };

#define PC_REGISTER_COUNT 32

/* Indexed by DWARF number: on x86_64 rbp is 6 and rsp 7; on aarch64 fp is 29, lr 30, sp 31. */
struct pc_registers {
    uint64_t pc;
    uint64_t known; /* bit n: value[n] is valid. Of a waiting thread only the SP is known. */
    uint64_t value[PC_REGISTER_COUNT];
};

struct pc_stack_copy {
    uint64_t address; /* where bytes[0] was */
    size_t size;
    const uint8_t *bytes;
    bool truncated;   /* the stack goes on past the copy */
    bool top_unknown; /* or else it ends somewhere in the copy */
};

/* One executable mapping. */
struct pc_code_range {
    uint64_t start, end;
    struct pc_image *image; /* NULL for code without a file, such as a JIT's */
    uint64_t bias;
};

/* NULL when `address` is not code. The range stays valid until pc_unwind returns.
 * It is also asked about arbitrary words from the stack, so a miss must be cheap. */
typedef const struct pc_code_range *(*pc_find_code_fn)(void *modules, uint64_t address);

struct pc_native_frame {
    uint64_t address; /* inside the instruction being run: a return address less one */
    uint64_t sp, cfa; /* it owns the stack bytes in [sp, cfa); cfa is 0 when it is unknown */
    const struct pc_code_range *code; /* NULL only for a leaf outside all known code */
};

enum pc_unwind_end {
    PC_UNWIND_ROOT,      /* the outermost frame was reached */
    PC_UNWIND_TRUNCATED, /* the copy or the room for frames ended first */
    PC_UNWIND_NO_RULE,   /* the last frame has neither tables nor a frame pointer */
    PC_UNWIND_REGISTER,  /* its rule needs a register whose value is unknown */
    PC_UNWIND_BAD_STEP,  /* its rule led out of the stack, away from the root, or to no code */
};

struct pc_unwind_input {
    enum pc_arch arch;
    bool frame_pointers_only;
    const struct pc_registers *registers;
    struct pc_stack_copy stack; /* may be empty: the leaf is still returned */
    pc_find_code_fn find_code;
    void *modules;
};

/* Fills `frames`, leaf first, and returns their number, which is at least 1.
 * Rules are cached in the images, so an image belongs to one thread at a time. */
size_t pc_unwind(const struct pc_unwind_input *input, struct pc_native_frame *frames,
                 size_t capacity, enum pc_unwind_end *end);
