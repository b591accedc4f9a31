/* What /proc tells of one of this process's threads. Collector only. */
#pragma once

#include "base/common.h"

#define PC_STATUS_SIZE 8192
#define PC_SYSCALL_FIELDS 9 /* the call's number, six arguments, the SP and the PC */

/* Reads a file of /proc/self/task/TID as a string. */
bool pc_read_file(const char *path, char *text, size_t capacity);
bool pc_read_task_file(int tid, const char *name, char *text, size_t capacity);
/* The number after `label` in a status file, or 0. */
uint64_t pc_status_field(const char *status, const char *label, int base);
/* Returns how many fields there are: none while the thread runs, three when it is blocked outside a
 * system call (-1, the SP and the PC), and -1 when the file cannot be read. */
int pc_read_syscall(int tid, uint64_t fields[PC_SYSCALL_FIELDS]);
