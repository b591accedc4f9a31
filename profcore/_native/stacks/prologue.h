/* The frame pointer of a waiting thread, which the kernel does not show.
 * A function whose frame has a fixed size keeps it at a fixed distance from its SP, and its first
 * instructions tell that distance. For aarch64, see unwind/waiting_aarch64.h. Collector only. */
#pragma once

#include "unwind/unwind.h"

/* As pc_unwind, for input without a frame pointer. A value that is found for it is used only if
 * it leads on as far as the copy of the stack goes. */
size_t pc_unwind_waiting(const struct pc_unwind_input *input, struct pc_native_frame *frames,
                         size_t capacity, enum pc_unwind_end *end);
