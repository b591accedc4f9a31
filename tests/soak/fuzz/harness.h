/* What the unwinder's fuzz targets share. */
#include <assert.h>
#include <stdlib.h>

#include "unwind/rules.h"

#define STACK_ADDRESS UINT64_C(0x7ff000000000)
#define FRAMES_MAX 64

static inline bool read_memory(void *source, uint64_t position, void *out, size_t size) {
    struct pc_cursor cursor = *(struct pc_cursor *)source;
    pc_take_block(&cursor, position);
    struct pc_cursor block = pc_take_block(&cursor, size);
    if (!block.failed)
        memcpy(out, block.at, size);
    return !block.failed;
}

static inline struct pc_image *load(const void *bytes, size_t size, enum pc_image_layout layout) {
    struct pc_cursor source = {bytes, (const uint8_t *)bytes + size, false};
    return pc_image_load(read_memory, &source, layout);
}

/* `modules` ends with an empty range. */
static inline const struct pc_code_range *find_code(void *modules, uint64_t address) {
    for (const struct pc_code_range *code = modules; code->end; code++)
        if (address >= code->start && address < code->end)
            return code;
    return NULL;
}

/* Plain random words would be neither code nor stack, and every walk would end at once. */
static inline uint64_t take_word(struct pc_cursor *input, const struct pc_code_range *modules) {
    uint64_t kind = pc_take_unsigned(input, 1) % 8;
    if (kind < 4) {
        const struct pc_code_range *code = &modules[kind == 3];
        return code->start + pc_take_unsigned(input, 3) % (code->end - code->start);
    }
    if (kind < 6)
        return STACK_ADDRESS + 8 * pc_take_unsigned(input, 1);
    return pc_take_unsigned(input, kind == 6 ? 1 : 8);
}

/* Makes registers and a stack of `input`, unwinds them, and checks what unwind.h promises.
 * `modules` holds at least two ranges. */
static inline void unwind_and_check(struct pc_cursor input, enum pc_arch arch,
                                    struct pc_code_range *modules) {
    const struct pc_abi *abi = pc_abi_of(arch);
    uint64_t options = pc_take_unsigned(&input, 1);
    struct pc_registers registers = {.known = ~pc_take_unsigned(&input, 4)};
    registers.pc = take_word(&input, modules);
    registers.value[abi->sp] = STACK_ADDRESS + abi->red_zone;
    for (uint64_t count = pc_take_unsigned(&input, 1) % 8; count > 0; count--) {
        uint64_t column = pc_take_unsigned(&input, 1) % PC_REGISTER_COUNT;
        registers.value[column] = take_word(&input, modules);
    }
    /* The copy has its exact size, so that the sanitizer sees any read past it. */
    size_t size = pc_take_unsigned(&input, 2) % 2048;
    uint8_t *bytes = calloc(size, 1);
    for (size_t at = abi->red_zone; at + 8 <= size && !input.failed; at += 8)
        memcpy(bytes + at, &(uint64_t){take_word(&input, modules)}, 8);
    struct pc_unwind_input request = {
        arch,      options & 1, &registers, {STACK_ADDRESS, size, bytes, options & 2},
        find_code, modules,
    };

    size_t capacity = FRAMES_MAX - (options >> 2);
    struct pc_native_frame *frames = malloc(capacity * sizeof *frames), again[FRAMES_MAX];
    enum pc_unwind_end end, end_again;
    size_t count = pc_unwind(&request, frames, capacity, &end);
    assert(count >= 1 && count <= capacity && frames[0].address == registers.pc);
    assert(end != PC_UNWIND_TRUNCATED || request.stack.truncated || count == capacity);
    for (size_t i = 1; i < count; i++) {
        assert(frames[i].code && frames[i].code == find_code(modules, frames[i].address));
        assert(frames[i].sp == frames[i - 1].cfa && frames[i].sp >= frames[i - 1].sp);
        assert(i < 2 || frames[i].sp > frames[i - 2].sp);
        assert(frames[i].sp - STACK_ADDRESS <= size);
    }
    /* What the first walk left in the caches must not change the second. */
    assert(pc_unwind(&request, again, capacity, &end_again) == count && end_again == end);
    assert(memcmp(again, frames, count * sizeof *frames) == 0);
    free(frames);
    free(bytes);
}
