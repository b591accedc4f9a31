/* Which bytes of a thread's C stack may be copied. */
#pragma once

#include "base/common.h"

#define PC_STACK_COPY_MAX (1024 * 1024)

struct pc_stack_range {
    uint64_t low, top; /* both 0 when the stack is unknown */
};

enum pc_stack_fit { PC_STACK_WHOLE, PC_STACK_TRUNCATED, PC_STACK_OUTSIDE };

struct pc_stack_span {
    uint64_t address;
    size_t size;
    enum pc_stack_fit fit;
};

/* Signal-safe. The bytes from `sp` less the red zone toward the top: none when `sp` is outside. */
struct pc_stack_span pc_stack_span(struct pc_stack_range stack, uint64_t sp, size_t red_zone);

/* Call from a thread that pthread_create made, before any signal. */
void pc_stack_calibrate(void);
/* Signal-safe. The calling thread's stack. `sp` tells how far the main one may have grown. */
struct pc_stack_range pc_own_stack(uint64_t sp);

/* Signal-safe. memcpy and memcmp, but never intercepted: in a program under AddressSanitizer,
 * libc's would abort at the gaps between a frame's variables. The second takes multiples of 64. */
void pc_stack_copy(uint8_t *out, uint64_t address, size_t size);
bool pc_stack_differs(uint64_t address, const uint8_t *bytes, size_t size);
