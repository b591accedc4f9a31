/* One unwinding in progress, shared by the steps with and without tables. For the unwinder. */
#pragma once

#include "unwind/rules.h"

struct pc_walk {
    const struct pc_unwind_input *input;
    const struct pc_abi *abi;
    struct pc_stack_copy stack;
    struct pc_registers registers; /* those of the current frame */
    bool after_call;               /* false for the leaf, and for a frame that a signal stopped */
    const struct pc_code_range *code;
    /* How far the last step can be trusted. */
    bool unconfirmed; /* no table stands behind it */
    bool sp_is_floor; /* the true SP may be higher: aarch64 keeps locals above a frame record */
    size_t count, confirmed; /* of the frames found so far */
    enum pc_unwind_end end;
};

/* pc_unwind in stages. Each returns false once the walk has ended. */
bool pc_walk_begin(struct pc_walk *walk, const struct pc_unwind_input *input,
                   struct pc_native_frame *frames);
/* Pauses at the first frame whose SP is above `address`. */
bool pc_walk_past(struct pc_walk *walk, uint64_t address, struct pc_native_frame *frames,
                  size_t capacity);

static inline uint64_t pc_walk_sp(const struct pc_walk *walk) {
    return walk->registers.value[walk->abi->sp];
}

/* Returns false, as every step does that cannot go on. */
static inline bool pc_walk_stop(struct pc_walk *walk, enum pc_unwind_end end) {
    walk->end = end;
    return false;
}

/* Whether a row finds the caller's frame pointer and return address at the frame pointer. */
static inline bool pc_row_is_frame_record(const struct pc_cfi_row *row, const struct pc_abi *abi) {
    struct pc_cfi_rule fp = row->registers[abi->fp], link = row->registers[row->return_column];
    return !row->signal_frame && row->cfa.kind == PC_CFI_REGISTER && row->cfa.operand == abi->fp &&
           fp.kind == PC_CFI_OFFSET && fp.operand == -(int64_t)row->cfa_offset &&
           link.kind == PC_CFI_OFFSET && link.operand == (int64_t)fp.operand + 8;
}

/* Each step replaces the registers by those of the caller. */
bool pc_step_by_offsets(struct pc_walk *walk, const struct pc_rule *rule);
/* `rule` is of a kind without tables, or NULL for code without an image. */
bool pc_step_without_tables(struct pc_walk *walk, const struct pc_rule *rule);
/* For when pc_at_signal_return holds. */
bool pc_step_out_of_signal(struct pc_walk *walk);

/* Whether the kernel's signal frame lies at SP, as far as that shows without tables. */
bool pc_at_signal_return(const struct pc_walk *walk);
/* Whether the frame pointer is this frame's own, and so leads where the rule does. */
bool pc_keeps_frame_record(const struct pc_walk *walk, const struct pc_rule *rule);
/* Whether a frame further out could be the one that set the frame pointer. It looks up rules. */
bool pc_record_may_be_inherited(const struct pc_walk *walk, uint64_t fp);
/* For a table that says "no caller": coroutines and careless assembly say so in mid-stack. */
enum pc_unwind_end pc_check_root(const struct pc_walk *walk);
