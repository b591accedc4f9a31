/* Unwinds the stacks that perf recorded, when a profile is read. Python calls it, one thread at a
 * time for each image. */
#pragma once

#include "unwind/unwind.h"

/* cffi: begin */
/* One executable mapping. Python loads its image when a stack first leads into it. */
struct pc_offline_code {
    uint64_t start, end, offset;
    struct pc_image *image;
    bool loaded;
};

struct pc_offline_stack {
    bool aarch64;
    uint64_t pc, known, registers[32]; /* as in pc_registers */
    uint64_t address;
    const uint8_t *bytes;
    size_t size;
    struct pc_offline_code *code; /* where mappings overlap, the first one counts */
    size_t code_count;

    /* Results. They are void when `wanted` is not NULL: load its image and try again. */
    struct pc_offline_code *wanted;
    size_t depth;
    uint64_t addresses[1024]; /* leaf first, each inside the instruction being run */
    bool reached_root, truncated;
};

enum pc_frame_pointer {
    PC_FRAME_POINTER_OWN,     /* it leads to the caller */
    PC_FRAME_POINTER_CALLERS, /* untouched here, so following it skips at least the caller */
    PC_FRAME_POINTER_OTHER,   /* it may hold anything */
    PC_FRAME_POINTER_ROOT,    /* there is no caller */
    PC_FRAME_POINTER_UNKNOWN, /* the code has no tables */
};

enum pc_link {
    PC_LINK_RETURNS,    /* it is the return address, which is in no frame record */
    PC_LINK_MAY_RETURN, /* it has been saved, but no call has replaced it: a prologue, or data */
    PC_LINK_OTHER,
};

/* From `bytes`, or if that is NULL from `fd`. NULL when it is no ELF file. */
struct pc_image *pc_offline_load(int fd, const char *bytes, size_t size);

void pc_offline_unwind(struct pc_offline_stack *stack);
/* What the frame pointer register holds at `address`. */
enum pc_frame_pointer pc_offline_frame_pointer(const struct pc_offline_code *code, uint64_t address,
                                               bool after_call);
uint64_t pc_offline_without_signature(uint64_t link);
/* What aarch64's link register, whose value is `link`, holds in the leaf. */
enum pc_link pc_offline_link(const struct pc_offline_code *code, uint64_t pc, uint64_t link);
/* cffi: end */
