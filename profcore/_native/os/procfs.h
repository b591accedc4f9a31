/* What /proc tells of one of this process's threads. Collector only. */
#pragma once

#include "base/common.h"

#define PC_STATUS_SIZE 8192

/* Reads a file of /proc/self/task/TID as a string. */
bool pc_read_task_file(int tid, const char *name, char *text, size_t capacity);
/* The number after `label` in a status file, or 0. */
uint64_t pc_status_field(const char *status, const char *label, int base);
