/* Which optional system calls are safe to make. A filter may kill instead of refusing,
 * so under one, each is first tried in a throwaway child. Collector only. */
#pragma once

#include "base/common.h"

enum pc_optional_call {
    PC_CALL_CLOSE_RANGE,
    PC_CALL_UNSHARE,
    PC_CALL_PROCESS_VM_READV,
    PC_CALL_PERF_EVENT_OPEN,
    PC_CALL_EXECVE,
    PC_CALL_COUNT,
};

bool pc_seccomp_is_filtered(void);
/* Tries the calls, if the calling thread has gained a filter or the last probe failed. */
void pc_seccomp_probe(void);
/* Repeats a failed probe now and then. True when one has just succeeded. */
bool pc_seccomp_retry(void);
/* The errno with which the last probe failed to start its child, or 0. */
int pc_seccomp_probe_error(void);
/* It may still fail, but it does not kill. */
bool pc_seccomp_survives(enum pc_optional_call call);
/* Whether a thread with this text in its /proc status file has just the filters that were tried. */
bool pc_seccomp_same_filters(const char *status);
/* For a child of the collector: leaves it no system calls but wait4, futex and exit. */
void pc_seccomp_only_wait(void);
