/* Starts a program that this process's own code cannot notice. Collector only.
 *
 * A child that is cloned with no exit signal raises no SIGCHLD, and wait() does not see it. An exec
 * would undo that, so such a child only starts the program, and then ends and leaves an orphan.
 * Where the orphan would come back to a process that does not expect it, the child stays instead,
 * as its *keeper*. Neither copies this process's memory. */
#pragma once

#include "base/common.h"

#define PC_SPAWN_FD 3 /* the number under which the program finds its one descriptor */

/* Whether the orphans among this process's descendants become its children. */
bool pc_adopts_orphans(void);
/* Whether this is a container whose first process shows no interest in its children's ends, such
 * as `sleep infinity`. There an orphan would stay a zombie. */
bool pc_orphans_are_neglected(void);

/* The program gets a session of its own, the caller's signal mask, /dev/null as its standard
 * streams, and `fd`. Returns its pid, or a negated errno. */
int pc_spawn(char *const *arguments, char *const *environment, int fd, bool with_keeper);
/* Any thread. Reaps the keeper if it has ended. Returns its pid while it lives, else 0. */
int pc_reap_keeper(void);
