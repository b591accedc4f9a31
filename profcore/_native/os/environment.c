#include "os/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Publishes a copy. Neither array is ever freed, since nobody can know who still reads it. */
bool pc_environment_set(const char *name, const char *value) {
    char **old = __atomic_load_n(&environ, __ATOMIC_ACQUIRE);
    size_t count = 0, kept = 0, length = strlen(name);
    while (old && old[count])
        count++;
    char **copy = calloc(count + 2, sizeof *copy);
    if (!copy)
        return false;
    for (size_t i = 0; i < count; i++)
        if (strncmp(old[i], name, length) || old[i][length] != '=')
            copy[kept++] = old[i];
    if (value && asprintf(&copy[kept], "%s=%s", name, value) < 0) {
        free(copy);
        return false;
    }
    __atomic_store_n(&environ, copy, __ATOMIC_RELEASE);
    return true;
}
