#include "unwind/no_cfi/decode.h"

enum { SP = 31 };

static uint32_t field(uint32_t word, unsigned lowest, unsigned bits) {
    return word >> lowest & ((1u << bits) - 1);
}

static int64_t signed_field(uint32_t word, unsigned lowest, unsigned bits) {
    return (int64_t)pc_extend_sign(word >> lowest, bits);
}

/* In most places, number 31 is the zero register. */
static unsigned data_column(uint32_t word, unsigned lowest) {
    unsigned number = field(word, lowest, 5);
    return number == SP ? PC_NO_COLUMN : number;
}

/* 0, which is no valid instruction, where there is no code. */
static uint32_t word_at(const struct pc_machine_code *code, uint64_t address) {
    struct pc_cursor bytes = pc_machine_code_at(code, address);
    return bytes.failed ? 0 : (uint32_t)pc_take_unsigned(&bytes, 4);
}

static void transfer(struct pc_instruction *out, uint32_t word, unsigned lowest, bool whole,
                     int64_t offset) {
    bool vector = field(word, 26, 1), load = field(word, 22, 1);
    unsigned column = data_column(word, lowest);
    if (!vector && whole)
        pc_add_effect(out, load ? PC_EFFECT_LOAD : PC_EFFECT_STORE, column, field(word, 5, 5),
                      offset);
    else if (!vector && load)
        pc_add_clobber(out, column);
}

static void decode_memory(struct pc_instruction *out, uint32_t word) {
    enum { POST_INDEX = 1, PRE_INDEX = 3 };
    unsigned base = field(word, 5, 5), size = field(word, 30, 2), mode = 0;
    bool whole = size == 3 && !field(word, 23, 1);
    int64_t offset = 0;
    if ((word & 0x3a000000) == 0x28000000) { /* a pair */
        mode = field(word, 23, 2);
        offset = signed_field(word, 15, 7) * (4 << (field(word, 26, 1) ? size : size / 2));
        transfer(out, word, 0, size == 2, mode == POST_INDEX ? 0 : offset);
        transfer(out, word, 10, size == 2, (mode == POST_INDEX ? 0 : offset) + 8);
    } else if ((word & 0x3b000000) == 0x39000000) { /* a scaled offset */
        transfer(out, word, 0, whole, 8 * field(word, 10, 12));
    } else if ((word & 0x3b200000) == 0x38000000) { /* an unscaled offset */
        mode = field(word, 10, 2);
        offset = signed_field(word, 12, 9);
        transfer(out, word, 0, whole, mode == POST_INDEX ? 0 : offset);
    } else {
        transfer(out, word, 0, false, 0);
        if ((word & 0xbe800000) == 0x0c800000) /* vector structures, with a post-index */
            pc_add_clobber(out, base);
    }
    if (mode == POST_INDEX || mode == PRE_INDEX)
        pc_add_effect(out, PC_EFFECT_SET, base, base, offset);
}

static void decode_data(struct pc_instruction *out, uint32_t word) {
    unsigned destination = field(word, 0, 5);
    bool writes_sp = (word & 0x3fe00000) == 0x0b200000 || /* add or sub of an extended register */
                     ((word & 0x1f800000) == 0x12000000 && field(word, 29, 2) != 3); /* a mask */
    if ((word & 0xbf800000) == 0x91000000) { /* add or sub of a constant */
        int64_t constant = field(word, 10, 12) << 12 * field(word, 22, 1);
        pc_add_effect(out, PC_EFFECT_SET, destination, field(word, 5, 5),
                      field(word, 30, 1) ? -constant : constant);
    } else if ((word & 0xffe0ffe0) == 0xaa0003e0) { /* mov */
        pc_add_effect(out, PC_EFFECT_SET, data_column(word, 0), data_column(word, 16), 0);
    } else if ((word & 0x1fe00000) != 0x1a400000) { /* ccmp has flags in that field */
        pc_add_clobber(out, writes_sp ? destination : data_column(word, 0));
    }
}

static void decode_branch_to_x17(struct pc_instruction *out, const struct pc_machine_code *code,
                                 uint64_t address) {
    uint32_t before = word_at(code, address - 4);
    /* A PLT entry ends in add x16, in ldr x17, or in autia1716. */
    bool in_plt = (before & 0xffc003ff) == 0x91000210 || (before & 0xffc003ff) == 0xf9400211 ||
                  before == 0xd503219f;
    out->flow = in_plt ? PC_FLOW_LEAVE : PC_FLOW_UNKNOWN;
    /* The first one pushes x16 and x30 for the resolver, which drops them. */
    if (word_at(code, address - 16) == 0xa9bf7bf0)
        pc_add_effect(out, PC_EFFECT_SET, SP, SP, 16);
}

static void decode_control(struct pc_instruction *out, uint32_t word, uint64_t address) {
    if ((word & 0x7c000000) == 0x14000000) { /* b, bl */
        out->flow = field(word, 31, 1) ? PC_FLOW_CALL : PC_FLOW_JUMP;
        out->target = address + 4 * (uint64_t)signed_field(word, 0, 26);
    } else if ((word & 0x7c000000) == 0x34000000 || word >> 24 == 0x54) { /* cbz, tbz, b.cond */
        out->flow = PC_FLOW_BRANCH;
        out->target = address + 4 * (uint64_t)signed_field(word, 5, field(word, 25, 1) ? 14 : 19);
    } else if (word == 0xd65f03c0 || (word & 0xfffffbff) == 0xd65f0bff) { /* ret, retaa, retab */
        out->flow = PC_FLOW_LEAVE;
    } else if ((word & 0xfefff000) == 0xd63f0000) { /* blr */
        out->flow = PC_FLOW_CALL;
    } else if (word >> 24 != 0xd5 && word != 0xd4000001) { /* all but hints, barriers and svc */
        out->flow = PC_FLOW_UNKNOWN;
    }
}

struct pc_instruction pc_decode_aarch64(const struct pc_machine_code *code, uint64_t address) {
    struct pc_instruction out = {.flow = PC_FLOW_NEXT, .next = address + 4};
    uint32_t word = word_at(code, address), group = field(word, 25, 4);
    out.is_computed_jump = (word & 0xfffffc1f) == 0xd61f0000; /* br */
    if (word == 0xd61f0220)
        decode_branch_to_x17(&out, code, address);
    else if (word >> 16 == 0)
        out.flow = PC_FLOW_UNKNOWN;
    else if ((group & 0xe) == 0xa)
        decode_control(&out, word, address);
    else if ((group & 0x5) == 0x4)
        decode_memory(&out, word);
    else if ((group & 0xe) == 0x8 || (group & 0x7) == 0x5)
        decode_data(&out, word);
    else if ((word & 0xffa0f81f) == 0x0420501f) /* addvl sp: it depends on the vector length */
        pc_add_clobber(&out, SP);
    return out;
}
