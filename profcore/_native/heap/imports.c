#include "heap/imports.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/fork_reset.h"
#include "base/futex.h"
#include "capture/arch.h"

#define HOOKS_MAX 32
#define KNOWN_MAX 4096
#define PATIENCE PC_SECOND
#define ATTEMPTS 3
/* The collector would have to wait for a load that is still going on. */
#define UNASKED_AFTER (400 * PC_MILLISECOND)
#define DUTY_DIVISOR 1000 /* for the search for imports that have changed */

/* The loader's counts of the objects that it has added and removed. */
struct counts {
    unsigned long long adds, subs;
};

/* A forked child keeps all this, as it keeps the tables. */
static struct imports {
    struct pc_import_hook *hooks[HOOKS_MAX];
    _Atomic size_t count;
    _Atomic bool is_on;
    struct counts patched;
    size_t patched_objects;
    _Atomic size_t known_count; /* 0 after a dlclose, as a new library may take the same place */
    _Atomic uint64_t known[KNOWN_MAX];
    void *_Atomic *sentinel; /* a place in an object that is never unloaded */
    void *sentinel_value;
    char unhooked[PATH_MAX];
    struct counts seen; /* the rest is the collector's */
    int64_t counted_ns, recheck_ns;
} imports;

/* Only the functions of this file wait for it, never for long, and a fork resets it. */
static _Atomic uintptr_t holder;

static bool acquire(void) {
    uintptr_t self = pc_thread_pointer(), other = 0;
    for (int64_t deadline_ns = pc_now() + PATIENCE;
         !atomic_compare_exchange_strong(&holder, &other, self); other = 0) {
        if (other == self || pc_now() > deadline_ns)
            return false;
        pc_futex_wait(&(uint32_t){0}, 0, 100 * PC_MICROSECOND);
    }
    return true;
}

void pc_imports_before_fork(void) {
    if (imports.count)
        acquire();
}

void pc_imports_after_fork(void) {
    atomic_compare_exchange_strong(&holder, &(uintptr_t){pc_thread_pointer()}, 0);
}

PC_RESET_AFTER_FORK(imports) {
    holder = 0;
}

static int read_counts(struct dl_phdr_info *info, size_t size, void *counts) {
    (void)size;
    *(struct counts *)counts = (struct counts){info->dlpi_adds, info->dlpi_subs};
    return 1;
}

static bool differ(struct counts a, struct counts b) {
    return a.adds != b.adds || a.subs != b.subs;
}

struct walk {
    struct pc_patch patch;
    struct counts settled; /* by then, all objects were relocated */
    struct pc_loaded program;
    size_t index, first, mallocs;
    bool is_past_loader, is_outdated;
};

/* Objects come in the order in which the loader searches them. */
static int find_real(struct dl_phdr_info *info, size_t size, void *state) {
    (void)size;
    struct walk *walk = state;
    struct pc_loaded object;
    if (!pc_loaded_open(&object, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum))
        return 0;
    bool has_malloc = pc_loaded_symbol(&object, imports.hooks[0]->name);
    for (size_t i = 0; i < imports.count && !imports.is_on; i++) {
        struct pc_import_hook *hook = imports.hooks[i];
        bool is_home = hook->home == PC_BESIDE_MALLOC ? has_malloc && !walk->mallocs
                                                      : hook->home == PC_FIRST_FOUND;
        const Elf64_Sym *symbol =
            is_home && !hook->real ? pc_loaded_symbol(&object, hook->name) : NULL;
        if (symbol && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC)
            hook->real = (void *)(object.bias + symbol->st_value);
    }
    /* Before glibc 2.32, the loader has one for its own start. */
    walk->mallocs += has_malloc && !(walk->mallocs && object.bias == getauxval(AT_BASE));
    return 0;
}

static int patch_one(struct dl_phdr_info *info, size_t size, void *state) {
    struct walk *walk = state;
    struct counts now;
    read_counts(info, size, &now);
    if ((walk->is_outdated = differ(now, walk->settled)))
        return 1;
    struct pc_loaded object;
    bool is_dynamic = pc_loaded_open(&object, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum);
    size_t index = walk->index++;
    if (!index)
        walk->program = object;
    if (index < KNOWN_MAX)
        imports.known[index] = object.bias;
    /* Those before the loader came with the program. A later one may prefer a malloc of its own. */
    walk->patch.binds_to_real = walk->mallocs == 1 || !walk->is_past_loader;
    walk->is_past_loader |= object.bias == getauxval(AT_BASE) && index;
    bool is_ours = pc_loaded_segment(&object, PT_LOAD, (uint64_t)&imports);
    if (is_dynamic && index >= walk->first && !is_ours && !pc_patch_object(&walk->patch, &object) &&
        !imports.unhooked[0])
        snprintf(imports.unhooked, PATH_MAX, "%s",
                 index ? info->dlpi_name : program_invocation_name);
    if (!imports.sentinel && !walk->is_past_loader)
        imports.sentinel = walk->patch.first_place;
    return 0;
}

enum scope { NEW_OBJECTS, ALL_OBJECTS, TURN_ON, TURN_OFF };

/* False if the loader has changed its list since `settled`. */
static bool patch_settled(enum scope scope, struct counts settled) {
    if (!imports.is_on && scope != TURN_ON)
        return true;
    bool only_new = scope == NEW_OBJECTS && settled.subs == imports.patched.subs;
    struct walk walk = {.patch = {.hooks = imports.hooks,
                                  .count = imports.count,
                                  .is_undone = scope == TURN_OFF,
                                  .program = &walk.program},
                        .settled = settled,
                        .first = only_new ? imports.patched_objects : 0};
    if (!only_new)
        imports.unhooked[0] = '\0';
    dl_iterate_phdr(find_real, &walk);
    imports.is_on = true;
    dl_iterate_phdr(patch_one, &walk);
    if (walk.is_outdated)
        return false;
    imports.is_on = scope != TURN_OFF;
    imports.patched = settled;
    imports.patched_objects = walk.index;
    imports.known_count = PC_MIN(walk.index, KNOWN_MAX);
    imports.sentinel_value = imports.sentinel ? *imports.sentinel : NULL;
    return true;
}

static struct counts current_counts(void) {
    struct counts counts = imports.patched;
    if (acquire()) {
        dl_iterate_phdr(read_counts, &counts);
        holder = 0;
    }
    return counts;
}

/* An object is in the list before it is relocated. dladdr waits for a dlopen that is going on. */
static void patch(enum scope scope) {
    for (int attempt = 0, is_done = false; attempt < ATTEMPTS && !is_done; attempt++) {
        struct counts settled = current_counts();
        if (differ(settled, imports.patched))
            dladdr(&imports, &(Dl_info){0});
        if (!acquire())
            return;
        is_done = patch_settled(scope, settled);
        holder = 0;
    }
}

static bool is_known(void *handle) {
    struct link_map *library;
    if (dlinfo(handle, RTLD_DI_LINKMAP, &library))
        return true;
    for (size_t i = imports.known_count; i--;)
        if (imports.known[i] == library->l_addr)
            return true;
    return false;
}

void pc_on_dlsym(void);
static int on_dlclose(void *handle);
static struct pc_import_hook dlsym_hook = {"dlsym", (void *)pc_on_dlsym, PC_FIRST_FOUND, 0},
                             dlclose_hook = {"dlclose", (void *)on_dlclose, PC_FIRST_FOUND, 0};

PC_HIDDEN_HOOK static int on_dlclose(void *handle) {
    int result = ((int (*)(void *))dlclose_hook.real)(handle);
    imports.known_count = 0;
    return result;
}

/* So ctypes and cffi, which call `free` by its address, go through the hook too. */
PC_HIDDEN_HOOK static void *look_up_hooked(void *handle, const char *name) {
    void *found = ((void *(*)(void *, const char *))dlsym_hook.real)(handle, name);
    for (size_t i = 0; found && i < imports.count; i++) {
        const struct pc_import_hook *hook = imports.hooks[i];
        if (hook->real == found && hook->hook && hook->home != PC_FIRST_FOUND &&
            !strcmp(hook->name, name))
            return hook->hook;
    }
    return found;
}

/* Returns the function that is to answer. With the two special handles, the answer depends on the
 * address that it returns to. */
PC_HIDDEN_HOOK __attribute__((used)) void *pc_before_dlsym(void *handle) {
    if (!imports.is_on || handle == RTLD_DEFAULT || handle == RTLD_NEXT)
        return dlsym_hook.real;
    int saved_errno = errno;
    if (!is_known(handle))
        patch(NEW_OBJECTS);
    errno = saved_errno;
    return (void *)look_up_hooked;
}

/* It jumps there, so the return address stays the caller's. */
__asm__(
    ".pushsection pc_hidden, \"ax\"; .globl pc_on_dlsym; .hidden pc_on_dlsym\n"
    ".type pc_on_dlsym, %function; .balign 16; pc_on_dlsym: .cfi_startproc\n"
#ifdef __x86_64__
    "endbr64; sub $24, %rsp; .cfi_adjust_cfa_offset 24; mov %rdi, (%rsp); mov %rsi, 8(%rsp)\n"
    "call pc_before_dlsym\n"
    "mov (%rsp), %rdi; mov 8(%rsp), %rsi; add $24, %rsp; .cfi_adjust_cfa_offset -24; jmp *%rax\n"
#else
    "hint 34; stp x29, x30, [sp, -32]!; .cfi_adjust_cfa_offset 32; .cfi_offset x30, -24\n"
    "stp x0, x1, [sp, 16]; bl pc_before_dlsym; mov x16, x0; ldp x0, x1, [sp, 16]\n"
    "ldp x29, x30, [sp], 32; .cfi_adjust_cfa_offset -32; .cfi_restore x30; br x16\n"
#endif
    ".cfi_endproc; .size pc_on_dlsym, . - pc_on_dlsym; .popsection");

void pc_imports_hook(struct pc_import_hook *hooks, size_t count) {
    if (!imports.count) {
        for (size_t i = 0; i < count; i++)
            imports.hooks[i] = &hooks[i];
        imports.hooks[count] = &dlsym_hook;
        imports.hooks[count + 1] = &dlclose_hook;
        imports.count = count + 2;
    }
    if (!imports.is_on)
        patch(TURN_ON);
    imports.counted_ns = imports.recheck_ns = pc_now();
}

void pc_imports_unhook(void) {
    if (imports.is_on)
        patch(TURN_OFF);
}

bool pc_imports_check(int64_t now) {
    bool was_replaced = imports.sentinel && *imports.sentinel != imports.sentinel_value;
    if (!was_replaced && now - imports.counted_ns < UNASKED_AFTER)
        return false;
    struct counts counts = current_counts();
    bool has_changed = differ(counts, imports.patched), is_settled = !differ(counts, imports.seen);
    imports.seen = counts;
    imports.counted_ns = now;
    if (was_replaced || !imports.is_on || (has_changed ? is_settled : now >= imports.recheck_ns)) {
        int64_t cpu_ns = pc_thread_cpu(0);
        patch(imports.is_on ? ALL_OBJECTS : TURN_ON);
        imports.recheck_ns = now + (pc_thread_cpu(0) - cpu_ns) * DUTY_DIVISOR;
    }
    return was_replaced;
}

const char *pc_imports_unhooked(void) {
    if (!imports.hooks[0]->real)
        return "libc";
    return imports.unhooked[0] ? imports.unhooked : NULL;
}
