/* File descriptors that stay out of the program's way. Collector only.
 *
 * The collector takes a descriptor table of its own. The program can then neither close nor reuse
 * our descriptors, its children inherit none, and its limit is not used up. Where that is refused
 * the table is shared, few descriptors are owned, and each is checked before it is used. */
#pragma once

#include <sys/types.h>

#include "base/common.h"

#define PC_SYS_CLOSE_RANGE 436
#define PC_CLOSE_RANGE_UNSHARE 2U

bool pc_is_under_valgrind(void);
void pc_descriptors_isolate(void);
bool pc_descriptors_are_private(void);

/* In a shared table, moves `fd` to a number that the program will not be given next. */
int pc_fd_move_high(int fd);
/* Opens a file with such a number, closed on exec, and of mode 0600 if it is new. */
int pc_open(const char *path, int flags);

struct pc_owned_fd {
    bool open;
    int fd;
    dev_t device;
    ino_t inode;
};

void pc_fd_own(struct pc_owned_fd *owned, int fd);
/* Whether it is open, and the program has not put another file in its place. */
bool pc_fd_is_ours(struct pc_owned_fd *owned);
void pc_fd_close(struct pc_owned_fd *owned);
