/* Keeps hooks in the import tables of all loaded objects.
 *
 * A library that is loaded later gets them as the program first asks it for a symbol, which is
 * before any of its code but its constructors has run. dlsym is hooked for that. The collector sees
 * to one that is never asked. */
#pragma once

#include "heap/patch.h"

/* Collector only. The first of `hooks` is malloc's. */
void pc_imports_hook(struct pc_import_hook *hooks, size_t count);
void pc_imports_unhook(void);
/* In every round. Returns whether another tool has replaced the hooks. */
bool pc_imports_check(int64_t now);
/* The path of a library whose calls go elsewhere, or NULL. */
const char *pc_imports_unhooked(void);

/* In the thread that forks: a child must not find the loader's list locked by us. */
void pc_imports_before_fork(void);
void pc_imports_after_fork(void);
