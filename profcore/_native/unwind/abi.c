#include "unwind/abi.h"

struct pc_abi pc_aarch64_abi = {31, 29, 30, 0, 0x3ff80000, UINT64_MAX >> 16};

#ifdef __aarch64__
/* A signature starts where addresses end, and the kernel chooses that: at bit 47 with 16 KiB pages,
 * and as low as 39. xpaclri clears just those bits, and does nothing where nothing is signed. */
__attribute__((constructor)) static void learn_address_size(void) {
    register uint64_t mask __asm__("x30") = pc_aarch64_abi.address_mask;
    __asm__("hint 7" : "+r"(mask));
    pc_aarch64_abi.address_mask = mask;
}
#endif
