/* Each module drops its own state in a forked child.
 *
 * Only the forking thread lives on there, and any lock may be held, malloc's too. So a reset takes
 * no lock and frees nothing. Resets run in no fixed order. */
#pragma once

struct pc_fork_reset {
    void (*run)(void);
    struct pc_fork_reset *next;
};

extern struct pc_fork_reset *pc_fork_resets;

/* Followed by a function body, defines a reset and registers it as the library loads. */
#define PC_RESET_AFTER_FORK(name)                                                                  \
    static void reset_##name##_after_fork(void);                                                   \
    __attribute__((constructor)) static void register_##name##_reset(void) {                       \
        static struct pc_fork_reset reset = {reset_##name##_after_fork, 0};                        \
        reset.next = pc_fork_resets;                                                               \
        pc_fork_resets = &reset;                                                                   \
    }                                                                                              \
    static void reset_##name##_after_fork(void)

/* In the child, before anything else of ours runs. */
void pc_reset_after_fork(void);
