#include "stacks/link_map.h"

#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "os/safe_read.h"

#define LIBRARIES_MAX 8192
/* For a file that is gone. Any inode but 0 marks a file, whose code is then read from memory. */
#define UNKNOWN_INODE 1

/* The program's own headers are always mapped. */
static const struct r_debug *find_list(uint64_t *program_header) {
    const Elf64_Phdr *segments = (const Elf64_Phdr *)getauxval(AT_PHDR);
    const Elf64_Dyn *entry = NULL;
    uint64_t bias = 0;
    for (size_t i = 0; i < getauxval(AT_PHNUM); i++)
        if (segments[i].p_type == PT_PHDR) { /* it precedes the others */
            bias = (uint64_t)segments - segments[i].p_vaddr;
            *program_header = (uint64_t)segments - segments[i].p_offset;
        } else if (segments[i].p_type == PT_DYNAMIC && *program_header) {
            entry = (const Elf64_Dyn *)(bias + segments[i].p_vaddr);
        }
    for (; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_DEBUG)
            return (const struct r_debug *)entry->d_un.d_ptr;
    return NULL;
}

static void describe(struct pc_mapped_file *file, const char *name_address, char path[PATH_MAX]) {
    char name[PATH_MAX];
    struct stat status;
    name[pc_safe_read_some((uint64_t)name_address, name, sizeof name - 1)] = '\0';
    file->path = path;
    if (file->header == getauxval(AT_SYSINFO_EHDR)) {
        strcpy(path, "[vdso]");
        return;
    }
    if (!realpath(name, path))
        strcpy(path, name);
    file->inode = stat(path, &status) == 0 ? status.st_ino : UNKNOWN_INODE;
}

static void visit_segments(struct pc_mapped_file file, const struct link_map *library,
                           void (*visit)(const struct pc_mapped_file *, int64_t), int64_t now) {
    struct pc_elf elf;
    if (!pc_elf_open(&elf, pc_read_loaded, (void *)file.header, PC_LAYOUT_LOADED))
        return;
    uint64_t in_page = getauxval(AT_PAGESZ) - 1;
    for (size_t i = 0; i < elf.segment_count; i++) {
        const Elf64_Phdr *segment = &elf.segments[i];
        if (!pc_is_code_segment(segment))
            continue;
        file.start = (library->l_addr + segment->p_vaddr) & ~in_page;
        file.end = (library->l_addr + segment->p_vaddr + segment->p_filesz + in_page) & ~in_page;
        file.offset = segment->p_offset & ~in_page;
        visit(&file, now);
    }
}

/* For a script, the kernel names the script, but puts its interpreter first in the arguments. */
static const char *program_name(void) {
    return *program_invocation_name == '/' ? program_invocation_name
                                           : (const char *)getauxval(AT_EXECFN);
}

bool pc_linkmap_each(void (*visit)(const struct pc_mapped_file *file, int64_t now), int64_t now) {
    uint64_t program_header = 0;
    const struct r_debug *list = find_list(&program_header);
    if (!list)
        return false;
    struct link_map library = {.l_next = list->r_map};
    for (int count = 0; library.l_next; count++) {
        if (count == LIBRARIES_MAX ||
            !pc_safe_read((uint64_t)library.l_next, &library, sizeof library))
            return false;
        char path[PATH_MAX];
        struct pc_mapped_file file = {.header = count ? library.l_addr : program_header};
        describe(&file, count ? library.l_name : program_name(), path);
        visit_segments(file, &library, visit, now);
    }
    return true;
}
