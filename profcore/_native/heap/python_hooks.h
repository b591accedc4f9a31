/* The hooks on CPython's allocators. Tools stack theirs, and one that ends removes all above it. */
#pragma once

#include "base/common.h"

/* With the GIL: puts them in place, above other tools' if need be. */
void pc_python_hooks_ensure(void);
/* Collector only. Without the GIL, the first can act only where no other tool has a hook. It
 * returns whether ours are in place, as far as that is known. The second leaves them under a later
 * tool's. */
bool pc_python_hooks_try(void);
void pc_python_hooks_remove(void);
/* Whether either has had to put them back since the last call. */
bool pc_python_hooks_were_removed(void);
