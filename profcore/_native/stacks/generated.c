#include "stacks/generated.h"

#include "base/fork_reset.h"
#include "capture/arch.h"
#include "cpython/jit_trace.h"
#include "os/safe_read.h"

#define BLOCKS 8
#define BLOCK 2048
#define LONGEST_INSTRUCTION 16

static struct generated {
    struct pc_image *image;
    unsigned count; /* of the blocks read in this pass */
    struct {
        uint64_t start;
        size_t size;
    } blocks[BLOCKS];
} generated;

static uint8_t bytes[BLOCKS][BLOCK + LONGEST_INSTRUCTION];

struct pc_cursor pc_generated_code_at(uint64_t address) {
    uint64_t offset = address % BLOCK, start = address - offset;
    unsigned i = 0, filled = PC_MIN(generated.count, BLOCKS);
    while (i < filled && generated.blocks[i].start != start)
        i++;
    if (!filled && generated.image)
        generated.image->machine_code.has_tail_jumps = pc_jit_is_on();
    if (i == filled) {
        i = generated.count++ % BLOCKS;
        generated.blocks[i].start = start;
        generated.blocks[i].size = pc_safe_read_some(start, bytes[i], sizeof bytes[i]);
    }
    if (offset >= generated.blocks[i].size)
        return (struct pc_cursor){.failed = true};
    return (struct pc_cursor){bytes[i] + offset, bytes[i] + generated.blocks[i].size, false};
}

struct pc_image *pc_generated_image(void) {
    if (!generated.image)
        generated.image = pc_image_of_live_code(PC_OWN_ARCH, pc_generated_code_at);
    return generated.image;
}

void pc_generated_end_pass(void) {
    if (generated.count && generated.image)
        pc_rules_forget(generated.image);
    generated.count = 0;
}

PC_RESET_AFTER_FORK(generated) {
    generated = (struct generated){0};
}
