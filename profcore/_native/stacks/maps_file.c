#include "stacks/maps_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/table.h"
#include "os/descriptors.h"
#include "os/safe_read.h"

struct line {
    struct pc_mapped_file file;
    bool is_executable;
    bool is_gap; /* the loader leaves the file mapped, without access, between its segments */
};

bool pc_has_file(const struct pc_mapped_file *file) {
    static const char *const no_files[] = {"/memfd:", "/dev/zero", "/anon_hugepage", "/SYSV"};
    for (size_t i = 0; i < PC_LENGTH(no_files); i++)
        if (!strncmp(file->path, no_files[i], strlen(no_files[i])))
            return false;
    return file->inode || !strcmp(file->path, "[vdso]");
}

static bool read_list(struct pc_buffer *text) {
    int fd = pc_open("/proc/thread-self/maps", O_RDONLY);
    if (fd < 0)
        return false;
    ssize_t step = -1;
    while (pc_buffer_reserve(text, 16384) &&
           (step = read(fd, text->bytes + text->size, text->capacity - text->size)) > 0)
        text->size += (size_t)step;
    close(fd);
    return step == 0 && pc_buffer_add(text, "", 1);
}

static bool parse(char *at, struct line *line) {
    struct pc_mapped_file *file = &line->file;
    file->start = strtoull(at, &at, 16);
    file->end = strtoull(at + 1, &at, 16);
    if (strlen(at) < sizeof " r-xp 0 0:0 0")
        return false;
    line->is_executable = at[3] == 'x';
    line->is_gap = !strncmp(at, " ---", 4);
    file->offset = strtoull(at + 5, &at, 16);
    if (!(at = strchr(at + 1, ' ')))
        return false;
    file->inode = strtoull(at, &at, 10);
    file->path = at + strspn(at, " ");
    return true;
}

static bool parse_all(char *text, struct pc_buffer *lines) {
    struct pc_mapped_file first_of_file = {0};
    for (char *row; (row = strsep(&text, "\n")) && *row;) {
        struct line line = {0};
        if (!parse(row, &line))
            continue;
        /* Some linkers give several mappings of one file the offset 0. Anonymous memory can lie
         * between a file's segments: BOLT puts its own after the bss. */
        struct pc_mapped_file *file = &line.file;
        if (pc_has_file(file) && !file->offset &&
            (!file->inode || file->inode != first_of_file.inode))
            first_of_file = *file;
        if (pc_has_file(file) && file->inode == first_of_file.inode)
            file->header = first_of_file.start;
        if (!line.is_gap && !pc_buffer_add(lines, &line, sizeof line))
            return false;
    }
    return true;
}

static bool overlaps(const struct pc_mapped_file *file, const Elf64_Phdr *segment, uint64_t bias) {
    uint64_t start = bias + segment->p_vaddr;
    return segment->p_type == PT_LOAD && file->start < start + segment->p_filesz &&
           start < file->end;
}

/* Gives `code` the file of `other`, if both are segments of one loaded library. A mapping that
 * begins inside the file tells that from a file which is merely being read. */
static bool adopt(struct pc_mapped_file *code, const struct pc_mapped_file *other) {
    uint64_t header = other->header ? other->header : code->start;
    struct pc_elf elf;
    if (!other->offset || !pc_elf_open(&elf, pc_read_loaded, (void *)header, PC_LAYOUT_LOADED))
        return false;
    const Elf64_Phdr *home = NULL;
    uint64_t bias = header - elf.header_address;
    bool is_loaded = false;
    for (const Elf64_Phdr *segment = elf.segments; segment < elf.segments + elf.segment_count;
         segment++) {
        is_loaded |= overlaps(other, segment, bias) &&
                     other->start - other->offset == bias + segment->p_vaddr - segment->p_offset;
        if (!home && pc_is_code_segment(segment) && overlaps(code, segment, bias))
            home = segment;
    }
    if (!home || !is_loaded)
        return false;
    /* The kernel may have merged it with a neighbour. */
    uint64_t start = bias + home->p_vaddr, in_page = (uint64_t)getpagesize() - 1;
    code->start = PC_MAX(code->start, start & ~in_page);
    code->end = PC_MIN(code->end, (start + home->p_filesz + in_page) & ~in_page);
    code->offset = code->start - start + home->p_offset;
    code->inode = other->inode;
    code->path = other->path;
    code->header = header;
    return true;
}

bool pc_maps_each(void (*visit)(const struct pc_mapped_file *file, int64_t now), int64_t now) {
    struct pc_buffer text = {0}, parsed = {0};
    bool whole = read_list(&text) && parse_all((char *)text.bytes, &parsed);
    const struct line *lines = (const struct line *)parsed.bytes, *before = NULL;
    size_t count = whole ? parsed.size / sizeof *lines : 0;
    for (size_t i = 0, after = 0; i < count; i++) {
        struct pc_mapped_file file = lines[i].file;
        if (pc_has_file(&file)) {
            before = &lines[i];
        } else if (lines[i].is_executable) {
            while (after < count && (after <= i || !pc_has_file(&lines[after].file)))
                after++;
            if (!(after < count && adopt(&file, &lines[after].file)) && before)
                adopt(&file, &before->file);
        }
        if (lines[i].is_executable)
            visit(&file, now);
    }
    pc_buffer_clear(&parsed);
    pc_buffer_clear(&text);
    return whole;
}
