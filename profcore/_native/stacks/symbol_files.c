#include "stacks/symbol_files.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "elf/symbol_copy.h"
#include "os/descriptors.h"
#include "spool/segments.h"

#define SMALL_COPY (4 * 1024 * 1024)
#define BUDGET (24 * 1024 * 1024)
/* The rest of the room is for samples. */
#define ROOM_DIVISOR 2
#define RECOUNT_INTERVAL_PER_COPY (20 * PC_MILLISECOND)
#define NAME_SIZE 144

struct copy {
    char name[NAME_SIZE];
    int64_t size;
};

static struct copies {
    struct pc_buffer own; /* struct copy: those that this process has made */
    int64_t size, recounted_ns;
} copies;

#define OWN ((struct copy *)copies.own.bytes)
#define COUNT (copies.own.size / sizeof(struct copy))

/* profcore/spool/records.py makes the same name. */
static void name_copy(const struct pc_spooled_module *module, char name[NAME_SIZE]) {
    int length = 0;
    for (size_t i = 0; i < module->build_id_size; i++)
        length += sprintf(name + length, "%02x", module->build_id[i]);
    snprintf(name + length, (size_t)(NAME_SIZE - length), "-%lld-%lld-%lld.elf",
             (long long)module->inode, (long long)module->size, (long long)module->mtime_ns);
}

static bool exists(const char *name) {
    return faccessat(pc_spool_directory(), name, F_OK, 0) == 0;
}

static void add_size(int64_t size) {
    pc_disk_count_others(copies.size += size);
}

void pc_symbols_recount(int64_t now) {
    size_t count = COUNT, kept = 0;
    if (now - copies.recounted_ns < PC_SECOND + (int64_t)count * RECOUNT_INTERVAL_PER_COPY)
        return;
    copies.recounted_ns = now;
    for (size_t i = 0; i < count; i++)
        if (exists(OWN[i].name))
            OWN[kept++] = OWN[i];
        else
            add_size(-OWN[i].size);
    copies.own.size = kept * sizeof *OWN;
}

static bool write_copy(const char *name, pc_read_fn read, void *source,
                       enum pc_image_layout layout) {
    char partial[NAME_SIZE + 16];
    snprintf(partial, sizeof partial, "%s.%d", name, pc_tid());
    int directory = pc_spool_directory();
    int fd =
        pc_fd_move_high(openat(directory, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (fd < 0)
        return false;
    fchmod(fd, 0644); /* as a segment is */
    bool copied = pc_copy_symbols(read, source, layout, fd);
    copied = close(fd) == 0 && copied && renameat(directory, partial, directory, name) == 0;
    if (!copied)
        unlinkat(directory, partial, 0);
    return copied;
}

bool pc_symbols_save(const struct pc_spooled_module *module, pc_read_fn read, void *source,
                     enum pc_image_layout layout, bool urgent) {
    struct copy copy;
    if (!module->build_id_size && !module->inode)
        return false;
    name_copy(module, copy.name);
    if (exists(copy.name))
        return true;
    copy.size = (int64_t)pc_symbol_copy_size(read, source, layout);
    bool is_in_budget = urgent ? copies.size <= 2 * BUDGET
                               : copy.size <= SMALL_COPY && copies.size + copy.size <= BUDGET;
    if (!is_in_budget || copy.size > pc_disk_room() / ROOM_DIVISOR ||
        !write_copy(copy.name, read, source, layout))
        return false;
    if (pc_buffer_add(&copies.own, &copy, sizeof copy))
        add_size(copy.size);
    return true;
}

PC_RESET_AFTER_FORK(copies) {
    copies = (struct copies){0};
}
