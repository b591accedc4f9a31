/* Both put the return address above a CFA that goes by the SP, which no compiler does. */
#include "unwind/corrections.h"

#define PUSHED_BY_PLT 16

/* glibc's _dl_runtime_resolve does not count the two words that the PLT has pushed. */
static void count_pushed_words(struct pc_cfi_row *row) {
    row->cfa_offset += PUSHED_BY_PLT;
    for (unsigned column = 0; column < PC_REGISTER_COUNT; column++)
        if (row->registers[column].kind == PC_CFI_OFFSET)
            row->registers[column].operand =
                (int32_t)((int64_t)row->registers[column].operand - PUSHED_BY_PLT);
}

/* From libffi 3.4.7 on, ffi_call_SYSV's epilogue claims that the frame record is at the SP. It is
 * still at x29 while x30 points into the function, and back in the registers after that. */
static void follow_epilogue(const struct pc_walk *walk, uint64_t address, struct pc_cfi_row *row) {
    const struct pc_abi *abi = walk->abi;
    uint64_t link = walk->registers.value[abi->return_column] & abi->address_mask;
    struct pc_fde fde = {0};
    if (pc_eh_frame_find(&walk->code->image->table, address, &fde) &&
        link - walk->code->bias - fde.start < fde.size)
        row->cfa.operand = abi->fp;
    else
        row->registers[abi->fp].kind = row->registers[abi->return_column].kind = PC_CFI_UNSTATED;
}

const struct pc_cfi_row *pc_corrected_row(const struct pc_walk *walk, uint64_t address,
                                          const struct pc_cfi_row *row, struct pc_cfi_row *room) {
    struct pc_cfi_rule link = row->registers[row->return_column];
    if (walk->input->arch != PC_ARCH_AARCH64 || row->cfa.kind != PC_CFI_REGISTER ||
        row->cfa.operand != walk->abi->sp || link.kind != PC_CFI_OFFSET || link.operand != 8 ||
        row->cfa_offset > INT16_MAX)
        return row;
    *room = *row;
    if (row->registers[walk->abi->fp].kind == PC_CFI_UNSTATED)
        count_pushed_words(room);
    else if (!walk->after_call)
        follow_epilogue(walk, address, room);
    return room;
}
