#include "heap/patch.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#ifdef __x86_64__
enum { CALL = R_X86_64_JUMP_SLOT, ADDRESS = R_X86_64_GLOB_DAT, VARIABLE = R_X86_64_64 };
#else
enum { CALL = R_AARCH64_JUMP_SLOT, ADDRESS = R_AARCH64_GLOB_DAT, VARIABLE = R_AARCH64_ABS64 };
#endif

/* The loader protects the whole pages of the RELRO segment. */
static bool is_protected(const struct pc_loaded *object, uint64_t page, uint64_t page_size) {
    return pc_loaded_segment(object, PT_GNU_RELRO, page + page_size - 1);
}

static bool replace(const struct pc_loaded *object, void *_Atomic *place, void *old, void *new) {
    uint64_t page_size = getauxval(AT_PAGESZ), page = (uint64_t)place & ~(page_size - 1);
    bool must_open = is_protected(object, page, page_size);
    if (must_open && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE))
        return false;
    atomic_compare_exchange_strong(place, &old, new);
    if (must_open)
        mprotect((void *)page, page_size, PROT_READ);
    return true;
}

static struct pc_import_hook *hook_named(const struct pc_patch *patch, const char *name) {
    for (size_t i = 0; i < patch->count; i++)
        if (patch->hooks[i]->name[0] == name[0] && !strcmp(patch->hooks[i]->name, name))
            return patch->hooks[i]->hook ? patch->hooks[i] : NULL;
    return NULL;
}

static bool patch_import(struct pc_patch *patch, const struct pc_loaded *object,
                         const Elf64_Rela *relocation, struct pc_import_hook *hook) {
    const Elf64_Sym *symbol = &object->symbols[ELF64_R_SYM(relocation->r_info)];
    void *_Atomic *place = (void *_Atomic *)(object->bias + relocation->r_offset);
    const Elf64_Phdr *segment = pc_loaded_segment(object, PT_LOAD, (uint64_t)place);
    if (!segment || !(segment->p_flags & PF_W) || (uint64_t)place % sizeof *place)
        return false;
    void *value = *place;
    void *own = symbol->st_shndx == SHN_UNDEF ? NULL : (void *)(object->bias + symbol->st_value);
    if (patch->is_undone)
        return value != hook->hook || replace(object, place, value, hook->real);
    if (hook->home == PC_IN_ITS_CALLER && !hook->real)
        hook->real = own;
    if (!hook->real || value == hook->hook)
        return true;
    uint32_t type = ELF64_R_TYPE(relocation->r_info);
    bool is_unbound =
        type == CALL && value != own && pc_loaded_segment(object, PT_LOAD, (uint64_t)value);
    bool binds_to_real = hook->home == PC_IN_ITS_CALLER ? own == hook->real : patch->binds_to_real;
    if (value == hook->real || (is_unbound && binds_to_real))
        return replace(object, place, value, hook->hook);
    /* An executable without PIE lends its stub as the function's address. A variable may hold any.
     */
    return is_unbound || type == VARIABLE || !value || hook->home == PC_FIRST_FOUND ||
           pc_loaded_segment(patch->program, PT_LOAD, (uint64_t)value);
}

bool pc_patch_object(struct pc_patch *patch, const struct pc_loaded *object) {
    bool is_whole = true;
    for (size_t table = 0; table < PC_LENGTH(object->relocations); table++) {
        struct pc_relocations all = object->relocations[table];
        for (size_t i = 0; all.first && i < all.count; i++) {
            const Elf64_Rela *relocation = &all.first[i];
            uint32_t type = ELF64_R_TYPE(relocation->r_info);
            if (type != CALL && type != ADDRESS && (type != VARIABLE || relocation->r_addend))
                continue;
            const Elf64_Sym *symbol = &object->symbols[ELF64_R_SYM(relocation->r_info)];
            struct pc_import_hook *hook = hook_named(patch, object->names + symbol->st_name);
            if (!hook)
                continue;
            is_whole &= patch_import(patch, object, relocation, hook);
            void *_Atomic *place = (void *_Atomic *)(object->bias + relocation->r_offset);
            if (!patch->first_place && hook == patch->hooks[0] && type != VARIABLE &&
                *place == hook->hook)
                patch->first_place = place;
        }
    }
    return is_whole;
}
