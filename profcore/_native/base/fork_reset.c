#include "base/fork_reset.h"

struct pc_fork_reset *pc_fork_resets;

void pc_reset_after_fork(void) {
    for (struct pc_fork_reset *reset = pc_fork_resets; reset; reset = reset->next)
        reset->run();
}
