/* A process may end by the return of its last thread, as the child of a fork from a
 * thread does. The collector must not keep it alive, nor be the one that runs its exit handlers. */
#include "collector/collector.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "spool/control.h"

static pthread_key_t key;
static bool has_key;
static _Atomic bool first_thread_counted;
static _Atomic int living;

static void on_thread_end(void *unused) {
    (void)unused;
    if (--living || !pc_collector_is_running() || !pc_collector_stop())
        return;
    /* Windows of its own were not saved, so then the spool must count as a crashed run's. */
    if (!PC_LOAD(pc_own_page()->role))
        PC_STORE(pc_own_page()->ending, PC_ENDING_EXITED);
}

__attribute__((constructor)) static void create_key(void) {
    has_key = pthread_key_create(&key, on_thread_end) == 0;
}

void pc_count_thread(void) {
    /* While the process's first thread is not counted, none of the others is known to be last. */
    if (pc_tid() == getpid())
        first_thread_counted = true;
    if (has_key && first_thread_counted && !pthread_getspecific(key) &&
        pthread_setspecific(key, &key) == 0)
        living++;
}

PC_RESET_AFTER_FORK(last_thread) {
    living = has_key && pthread_getspecific(key);
    pc_count_thread();
}
