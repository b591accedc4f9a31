/* A process may end by the return of its last thread, as the child of a fork from a
 * thread does. The collector must not keep it alive, nor be the one that runs its exit handlers. */
#pragma once

/* Any thread of the program. The last of those that have called this ends the collector. */
void pc_count_thread(void);
