#include "unwind/no_cfi/returning.h"

#include "unwind/no_cfi/decode.h"

#define DEPTH_MAX 4
#define TARGETS_MAX 64
#define DIRECT_CALL_SIZE 5
#define GOT_CALL_SIZE 6

struct proof {
    const struct pc_machine_code *code;
    size_t *budget;
};

static bool call_returns(struct proof proof, uint64_t return_address, int depth);

static void add_target(uint64_t *targets, size_t *count, uint64_t address) {
    for (size_t i = 0; i < *count; i++)
        if (targets[i] == address)
            return;
    if (*count < TARGETS_MAX)
        targets[(*count)++] = address;
}

/* Whether some path leads from a function's start to a `ret`, past calls that return too. */
static bool reaches_return(struct proof proof, uint64_t start, int depth) {
    uint64_t targets[TARGETS_MAX] = {start};
    for (size_t i = 0, count = 1; i < count; i++) {
        for (uint64_t address = targets[i]; *proof.budget > 0;) {
            --*proof.budget;
            struct pc_instruction instruction = pc_decode_x86_64(proof.code, address);
            enum pc_flow flow = instruction.flow;
            if (flow == PC_FLOW_JUMP || flow == PC_FLOW_BRANCH)
                add_target(targets, &count, instruction.target);
            /* The other way to leave is a PLT stub's jump, which may be to abort. */
            if (flow == PC_FLOW_LEAVE && instruction.next - address <= 2)
                return true;
            if (flow == PC_FLOW_CALL ? !call_returns(proof, instruction.next, depth + 1)
                                     : flow != PC_FLOW_NEXT && flow != PC_FLOW_BRANCH)
                break;
            address = instruction.next;
        }
    }
    return false;
}

static bool call_returns(struct proof proof, uint64_t return_address, int depth) {
    if (pc_machine_code_matches(proof.code, return_address - GOT_CALL_SIZE, "\xff\x15", 2))
        return false;
    uint64_t call = return_address - DIRECT_CALL_SIZE;
    if (pc_machine_code_matches(proof.code, call, "\xe8", 1))
        return depth < DEPTH_MAX &&
               reaches_return(proof, pc_decode_x86_64(proof.code, call).target, depth);
    /* A compiler takes it that a call through a pointer returns. */
    for (uint64_t size = 2; size <= 4; size++) {
        struct pc_instruction instruction = pc_decode_x86_64(proof.code, return_address - size);
        if (instruction.flow == PC_FLOW_CALL && instruction.next == return_address)
            return true;
    }
    return false;
}

bool pc_call_returns(const struct pc_image *image, uint64_t return_address, size_t *budget) {
    return image->arch == PC_ARCH_X86_64 &&
           call_returns((struct proof){&image->machine_code, budget}, return_address, 0);
}
