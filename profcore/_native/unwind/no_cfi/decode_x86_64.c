#include "unwind/no_cfi/decode.h"

enum { RBP = 6, RSP = 7 };
enum { REX_B = 1, REX_X = 2, REX_R = 4, REX_W = 8 };

#define INSTRUCTION_MAX 15

struct decoder {
    struct pc_cursor bytes;
    struct pc_instruction out;
    uint8_t rex;
    bool short_operand;
    uint64_t distance; /* of a jump */
    /* From the ModRM byte. In memory, the operand is at `rm` + `displacement`. */
    unsigned extension, reg, rm;
    bool in_memory, rip_relative;
    int64_t displacement;
};

static uint8_t take_byte(struct decoder *decoder) {
    return (uint8_t)pc_take_unsigned(&decoder->bytes, 1);
}

static int64_t take_immediate(struct decoder *decoder, bool one_byte) {
    size_t size = decoder->short_operand && !(decoder->rex & REX_W) ? 2 : 4;
    return (int64_t)pc_take_signed(&decoder->bytes, one_byte ? 1 : size);
}

static unsigned column_of(const struct decoder *decoder, unsigned bits, uint8_t rex_bit) {
    static const uint8_t first_eight[] = {0, 2, 1, 3, 7, 6, 4, 5};
    return decoder->rex & rex_bit ? 8 + (bits & 7) : first_eight[bits & 7];
}

static void take_operands(struct decoder *decoder) {
    uint8_t modrm = take_byte(decoder);
    unsigned mode = modrm >> 6, base = modrm & 7;
    bool indexed = false;
    decoder->extension = modrm >> 3 & 7;
    decoder->reg = column_of(decoder, decoder->extension, REX_R);
    decoder->in_memory = mode != 3;
    decoder->rip_relative = mode == 0 && base == 5;
    if (decoder->in_memory && base == 4) {
        uint8_t sib = take_byte(decoder);
        indexed = (sib >> 3 & 7) != 4 || decoder->rex & REX_X;
        base = sib & 7;
    }
    bool baseless = mode == 0 && base == 5;
    decoder->rm = indexed || baseless ? PC_NO_COLUMN : column_of(decoder, base, REX_B);
    if (mode == 1 || mode == 2 || baseless)
        decoder->displacement = (int64_t)pc_take_signed(&decoder->bytes, mode == 1 ? 1 : 4);
}

static void clobber_rm(struct decoder *decoder) {
    if (!decoder->in_memory)
        pc_add_clobber(&decoder->out, decoder->rm);
}

static void push(struct decoder *decoder, unsigned column) {
    pc_add_effect(&decoder->out, PC_EFFECT_STORE, column, RSP, -8);
    pc_add_effect(&decoder->out, PC_EFFECT_SET, RSP, RSP, -8);
}

static void pop(struct decoder *decoder, unsigned column) {
    pc_add_effect(&decoder->out, PC_EFFECT_SET, RSP, RSP, 8);
    pc_add_effect(&decoder->out, PC_EFFECT_LOAD, column, RSP, -8);
}

static void jump(struct decoder *decoder, enum pc_flow flow, size_t size) {
    decoder->out.flow = flow;
    decoder->distance = pc_take_signed(&decoder->bytes, size);
}

static void decode_move(struct decoder *decoder, uint8_t opcode) {
    struct pc_instruction *out = &decoder->out;
    bool to_rm = opcode == 0x89, whole = decoder->rex & REX_W;
    take_operands(decoder);
    unsigned reg = decoder->reg, rm = decoder->rm;
    if (to_rm && decoder->in_memory)
        pc_add_effect(out, PC_EFFECT_STORE, whole ? reg : PC_NO_COLUMN, rm, decoder->displacement);
    else if (!whole)
        pc_add_clobber(out, to_rm ? rm : reg);
    else if (to_rm)
        pc_add_effect(out, PC_EFFECT_SET, rm, reg, 0);
    else
        pc_add_effect(out, opcode == 0x8b && decoder->in_memory ? PC_EFFECT_LOAD : PC_EFFECT_SET,
                      reg, rm, decoder->displacement);
}

static void decode_arithmetic(struct decoder *decoder, uint8_t opcode) {
    unsigned form = opcode & 7;
    bool compares = opcode >= 0x38;
    if (form < 4)
        take_operands(decoder);
    else if (form < 6)
        take_immediate(decoder, form == 4);
    else
        decoder->out.flow = PC_FLOW_UNKNOWN;
    if (form == 1 && !compares)
        clobber_rm(decoder);
    else if (form == 3 && !compares)
        pc_add_clobber(&decoder->out, decoder->reg);
}

static void decode_arithmetic_with_constant(struct decoder *decoder, uint8_t opcode) {
    enum { ADD = 0, SUB = 5, CMP = 7 };
    take_operands(decoder);
    int64_t constant = take_immediate(decoder, opcode != 0x81);
    if (opcode == 0x80 || decoder->in_memory || decoder->extension == CMP)
        return;
    if (decoder->rex & REX_W && (decoder->extension == ADD || decoder->extension == SUB))
        pc_add_effect(&decoder->out, PC_EFFECT_SET, decoder->rm, decoder->rm,
                      decoder->extension == ADD ? constant : -constant);
    else
        clobber_rm(decoder);
}

static void decode_group_ff(struct decoder *decoder) {
    enum { INC, DEC, CALL, JUMP = 4, PUSH = 6 };
    take_operands(decoder);
    if (decoder->extension == INC || decoder->extension == DEC)
        clobber_rm(decoder);
    else if (decoder->extension == PUSH)
        push(decoder, decoder->in_memory ? PC_NO_COLUMN : decoder->rm);
    else if (decoder->extension == CALL)
        decoder->out.flow = PC_FLOW_CALL;
    else /* a jump through the GOT leaves the function; a jump table does not */
        decoder->out.flow =
            decoder->extension == JUMP && decoder->rip_relative ? PC_FLOW_LEAVE : PC_FLOW_UNKNOWN;
    decoder->out.is_computed_jump = decoder->extension == JUMP;
}

/* The opcodes behind 0f (map 1), 0f 38 (map 2) and 0f 3a (map 3), however they are prefixed. */
static void decode_mapped(struct decoder *decoder, unsigned map, uint8_t opcode) {
    static const uint8_t with_constant[] = {0x0f, 0x70, 0x71, 0x72, 0x73, 0xa4,
                                            0xac, 0xba, 0xc2, 0xc4, 0xc5, 0xc6};
    if (map == 1 && opcode == 0x77) /* emms, vzeroupper */
        return;
    take_operands(decoder);
    if (map == 3 || (map == 1 && memchr(with_constant, opcode, sizeof with_constant)))
        take_byte(decoder);
}

static void decode_vector(struct decoder *decoder, uint8_t prefix) {
    unsigned map = take_byte(decoder) & (prefix == 0x62 ? 0x07 : 0x1f);
    pc_take_block(&decoder->bytes, prefix == 0xc5 ? 0 : prefix == 0xc4 ? 1 : 2);
    if (prefix == 0xc5)
        map = 1;
    if (map == 0 || map == 4 || map > 6)
        decoder->out.flow = PC_FLOW_UNKNOWN;
    else
        decode_mapped(decoder, map, take_byte(decoder));
}

static void decode_escaped(struct decoder *decoder) {
    uint8_t opcode = take_byte(decoder);
    switch (opcode) {
    case 0x05: /* syscall */
    case 0x0e: /* femms */
    case 0x31: /* rdtsc */
    case 0xa2: /* cpuid */
        break;
    case 0x06 ... 0x0b: /* ud2, and what user code has no use for */
    case 0x30:
    case 0x32 ... 0x37:
    case 0xa0 ... 0xa1:
    case 0xa8 ... 0xaa:
    case 0xb9:
    case 0xff:
        decoder->out.flow = PC_FLOW_UNKNOWN;
        break;
    case 0x38:
    case 0x3a:
        decode_mapped(decoder, opcode == 0x38 ? 2 : 3, take_byte(decoder));
        break;
    case 0x80 ... 0x8f:
        jump(decoder, PC_FLOW_BRANCH, 4);
        break;
    case 0xc8 ... 0xcf: /* bswap */
        pc_add_clobber(&decoder->out, column_of(decoder, opcode, REX_B));
        break;
    case 0x40 ... 0x4f: /* cmov */
    case 0xaf:          /* imul */
    case 0xb6 ... 0xb8: /* movzx, popcnt */
    case 0xbc ... 0xbf: /* bsf, bsr, movsx */
        take_operands(decoder);
        pc_add_clobber(&decoder->out, decoder->reg);
        break;
    default:
        decode_mapped(decoder, 1, opcode);
    }
}

/* The opcodes that neither jump nor move the stack. Byte registers never hold an address. */
static void decode_plain(struct decoder *decoder, uint8_t opcode) {
    switch (opcode) {
    case 0x90 ... 0x99: /* nop, xchg with rax, sign extension */
    case 0x9b:
    case 0x9e ... 0x9f:
    case 0xa4 ... 0xa7: /* strings */
    case 0xaa ... 0xaf:
    case 0xf5: /* flags */
    case 0xf8 ... 0xfd:
        break;
    case 0xa0 ... 0xa3: /* mov with a full address */
        pc_take_block(&decoder->bytes, 8);
        break;
    case 0xa8 ... 0xa9: /* test */
    case 0xb0 ... 0xb7: /* mov to a byte register */
        take_immediate(decoder, opcode != 0xa9);
        break;
    case 0xb8 ... 0xbf:
        take_immediate(decoder, false);
        pc_take_block(&decoder->bytes, decoder->rex & REX_W ? 4 : 0);
        pc_add_clobber(&decoder->out, column_of(decoder, opcode, REX_B));
        break;
    case 0x63: /* movsxd */
    case 0x69: /* imul */
    case 0x6b:
    case 0x87: /* xchg */
        take_operands(decoder);
        pc_add_clobber(&decoder->out, decoder->reg);
        if (opcode == 0x87)
            clobber_rm(decoder);
        else if (opcode != 0x63)
            take_immediate(decoder, opcode == 0x6b);
        break;
    case 0xc0 ... 0xc1: /* shifts */
    case 0xd0 ... 0xd3:
    case 0xc6 ... 0xc7: /* mov of a constant */
    case 0xf6 ... 0xf7: /* test, not, neg, mul, div */
        take_operands(decoder);
        if (opcode < 0xd0 || (opcode >= 0xf6 && decoder->extension < 2))
            take_immediate(decoder, opcode != 0xc7 && opcode != 0xf7);
        if (opcode & 1 && (opcode != 0xf7 || decoder->extension / 2 == 1))
            clobber_rm(decoder);
        break;
    case 0x84 ... 0x86: /* test, and moves of bytes */
    case 0x88:
    case 0x8a:
    case 0xd8 ... 0xdf: /* x87 */
    case 0xfe:
        take_operands(decoder);
        break;
    default:
        decoder->out.flow = PC_FLOW_UNKNOWN;
    }
}

static void decode_opcode(struct decoder *decoder, uint8_t opcode) {
    switch (opcode) {
    case 0x00 ... 0x0e:
    case 0x10 ... 0x3f:
        decode_arithmetic(decoder, opcode);
        break;
    case 0x0f:
        decode_escaped(decoder);
        break;
    case 0x50 ... 0x57:
        push(decoder, column_of(decoder, opcode, REX_B));
        break;
    case 0x58 ... 0x5f:
        pop(decoder, column_of(decoder, opcode, REX_B));
        break;
    case 0x62:
    case 0xc4 ... 0xc5:
        decode_vector(decoder, opcode);
        break;
    case 0x68:
    case 0x6a:
        take_immediate(decoder, opcode == 0x6a);
        push(decoder, PC_NO_COLUMN);
        break;
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
        jump(decoder, PC_FLOW_BRANCH, 1);
        break;
    case 0x80 ... 0x81:
    case 0x83:
        decode_arithmetic_with_constant(decoder, opcode);
        break;
    case 0x89:
    case 0x8b:
    case 0x8d: /* lea */
        decode_move(decoder, opcode);
        break;
    case 0x9c: /* pushf */
        push(decoder, PC_NO_COLUMN);
        break;
    case 0x9d:
        pop(decoder, PC_NO_COLUMN);
        break;
    case 0xc3:
        decoder->out.flow = PC_FLOW_LEAVE;
        break;
    case 0xc9: /* leave */
        pc_add_effect(&decoder->out, PC_EFFECT_SET, RSP, RBP, 0);
        pop(decoder, RBP);
        break;
    case 0xe8:
        jump(decoder, PC_FLOW_CALL, 4);
        break;
    case 0xe9:
    case 0xeb:
        jump(decoder, PC_FLOW_JUMP, opcode == 0xe9 ? 4 : 1);
        break;
    case 0xff:
        decode_group_ff(decoder);
        break;
    default:
        decode_plain(decoder, opcode);
    }
}

struct pc_instruction pc_decode_x86_64(const struct pc_machine_code *code, uint64_t address) {
    static const uint8_t prefixes[] = {0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65,
                                       0x66, 0x67, 0xf0, 0xf2, 0xf3};
    struct decoder decoder = {.bytes = pc_machine_code_at(code, address), .out.flow = PC_FLOW_NEXT};
    if (decoder.bytes.failed)
        return (struct pc_instruction){.flow = PC_FLOW_UNKNOWN};
    if (pc_cursor_left(&decoder.bytes) > INSTRUCTION_MAX)
        decoder.bytes.end = decoder.bytes.at + INSTRUCTION_MAX;
    const uint8_t *first = decoder.bytes.at;
    uint8_t opcode = take_byte(&decoder);
    for (; memchr(prefixes, opcode, sizeof prefixes); opcode = take_byte(&decoder))
        decoder.short_operand |= opcode == 0x66;
    if ((opcode & 0xf0) == 0x40) {
        decoder.rex = opcode;
        opcode = take_byte(&decoder);
    }
    decode_opcode(&decoder, opcode);
    /* The first PLT entry pushes a second word and jumps to the resolver, which drops both. */
    if (decoder.out.flow == PC_FLOW_LEAVE && opcode == 0xff &&
        pc_machine_code_matches(code, address - 6, "\xff\x35", 2))
        pc_add_effect(&decoder.out, PC_EFFECT_SET, RSP, RSP, 16);
    if (decoder.bytes.failed)
        decoder.out.flow = PC_FLOW_UNKNOWN;
    decoder.out.next = address + (uint64_t)(decoder.bytes.at - first);
    decoder.out.target = decoder.out.next + decoder.distance;
    return decoder.out;
}
