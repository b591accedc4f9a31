#include "os/procfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/descriptors.h"

bool pc_read_file(const char *path, char *text, size_t capacity) {
    int fd = pc_open(path, O_RDONLY);
    ssize_t size = fd < 0 ? -1 : read(fd, text, capacity - 1);
    if (fd >= 0)
        close(fd);
    text[PC_MAX(size, 0)] = '\0';
    return size > 0;
}

bool pc_read_task_file(int tid, const char *name, char *text, size_t capacity) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/%s", tid, name);
    return pc_read_file(path, text, capacity);
}

uint64_t pc_status_field(const char *status, const char *label, int base) {
    const char *found = strstr(status, label);
    return found ? strtoull(found + strlen(label), NULL, base) : 0;
}

int pc_read_syscall(int tid, uint64_t fields[PC_SYSCALL_FIELDS]) {
    char text[256], *at = text;
    int count = 0;
    if (!pc_read_task_file(tid, "syscall", text, sizeof text))
        return -1;
    for (char *end; count < PC_SYSCALL_FIELDS; at = end, count++) {
        fields[count] = strtoull(at, &end, 0);
        if (end == at)
            break;
    }
    return count;
}
