#include "stacks/modules.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/table.h"
#include "cpython/interpreter.h"
#include "elf/symbol_copy.h"
#include "os/descriptors.h"
#include "os/safe_read.h"
#include "spool/control.h"
#include "spool/spool.h"
#include "unwind/rules.h"

static struct modules {
    struct pc_module *first;
    uint32_t last_id;
} modules;

/* An open file, or the memory of a loaded one. */
struct origin {
    int fd;
    uint64_t header;
    struct stat status;
};

static bool read_origin(void *source, uint64_t position, void *out, size_t size) {
    const struct origin *origin = source;
    if (origin->fd < 0)
        return pc_safe_read(origin->header + position, out, size);
    return position <= INT64_MAX && pread(origin->fd, out, size, (off_t)position) == (ssize_t)size;
}

static enum pc_image_layout layout_of(const struct origin *origin) {
    return origin->fd < 0 ? PC_LAYOUT_LOADED : PC_LAYOUT_FILE;
}

static bool open_regular(const char *path, struct origin *origin) {
    if (*path != '/' || stat(path, &origin->status) || !S_ISREG(origin->status.st_mode))
        return false;
    origin->fd = pc_open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    return origin->fd >= 0 && (fstat(origin->fd, &origin->status), true);
}

enum pc_presence pc_image_presence(const struct pc_image *image, uint64_t bias) {
    const struct pc_fingerprint *print = &image->fingerprint;
    uint8_t live[PC_FINGERPRINT_MAX];
    if (!pc_safe_read(print->address + bias, live, print->size))
        return PC_UNMAPPED;
    return memcmp(live, print->bytes, print->size) ? PC_REPLACED : PC_PRESENT;
}

static int64_t nanoseconds(struct timespec time) {
    return time.tv_sec * PC_SECOND + time.tv_nsec;
}

/* A file's times lag by up to a tick. */
static bool is_unchanged_since(const struct stat *status, int64_t time_ns) {
    struct timespec tick = {0};
    clock_getres(CLOCK_REALTIME_COARSE, &tick);
    int64_t epoch_ns = pc_read_clock(CLOCK_REALTIME) - pc_now();
    return nanoseconds(status->st_ctim) + nanoseconds(tick) < epoch_ns + time_ns;
}

/* The path may name another file by now, and an overlay may number the same file differently. */
static bool is_the_mapped_file(const struct pc_image *image, const struct origin *origin,
                               const struct pc_mapped_file *mapped) {
    uint64_t bias;
    if (!pc_image_bias(image, mapped->start, mapped->end, mapped->offset, &bias))
        return false;
    enum pc_presence presence = pc_image_presence(image, bias);
    if (origin->fd < 0)
        return presence == PC_PRESENT;
    /* Once it is unloaded, which may be this very moment, a new file can take its inode. */
    if (origin->status.st_ino == mapped->inode)
        return presence == PC_PRESENT || is_unchanged_since(&origin->status, mapped->seen_ns);
    return presence == PC_PRESENT && image->fingerprint.is_build_id;
}

static struct pc_image *load_checked(struct origin *origin, const struct pc_mapped_file *mapped) {
    struct pc_image *image = pc_image_load(read_origin, origin, layout_of(origin));
    if (image && is_the_mapped_file(image, origin, mapped))
        return image;
    pc_image_free(image);
    if (origin->fd >= 0)
        close(origin->fd);
    *origin = (struct origin){.fd = -1};
    return NULL;
}

static struct pc_image *load(const struct pc_mapped_file *mapped, struct origin *origin) {
    char by_address[64];
    snprintf(by_address, sizeof by_address, "/proc/self/map_files/%lx-%lx",
             (unsigned long)mapped->start, (unsigned long)mapped->end);
    const char *paths[] = {mapped->path, by_address, "/proc/self/exe"};
    for (size_t i = 0; mapped->inode && i < PC_LENGTH(paths); i++) {
        struct pc_image *image = open_regular(paths[i], origin) ? load_checked(origin, mapped) : 0;
        if (image)
            return image;
    }
    *origin = (struct origin){.fd = -1, .header = mapped->header};
    return mapped->gone ? NULL : load_checked(origin, mapped);
}

/* profcore/spool/file.py makes the same name. */
static bool copy_path(const struct pc_spooled_module *record, char path[PATH_MAX]) {
    char id[2 * sizeof record->build_id + 1] = "";
    for (size_t i = 0; i < record->build_id_size; i++)
        sprintf(id + 2 * i, "%02x", record->build_id[i]);
    const char *spool = pc_own_spool_path();
    return snprintf(path, PATH_MAX, "%.*s/%s-%lld-%lld-%lld.elf",
                    (int)(strrchr(spool, '/') - spool), spool, id, (long long)record->inode,
                    (long long)record->size, (long long)record->mtime_ns) < PATH_MAX;
}

/* One copy serves all processes of the run. Unlike a hard link, it leaves the program's file as it
 * is, works across file systems, and survives being overwritten. */
static bool save_symbols(const struct pc_spooled_module *record, struct origin *origin) {
    char path[PATH_MAX], partial[PATH_MAX + 32];
    if (!(record->build_id_size || record->inode) || !copy_path(record, path))
        return false;
    if (access(path, F_OK) == 0)
        return true;
    snprintf(partial, sizeof partial, "%s.%d", path, pc_tid());
    int fd = pc_open(partial, O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0)
        return false;
    bool copied = pc_copy_symbols(read_origin, origin, layout_of(origin), fd);
    copied = close(fd) == 0 && copied && rename(partial, path) == 0;
    if (!copied)
        unlink(partial);
    return copied;
}

static bool holds(const struct pc_mapped_file *mapped, uint64_t address) {
    return address >= mapped->start && address < mapped->end;
}

static struct pc_module *find_unchanged(const struct pc_mapped_file *mapped) {
    struct stat status;
    if (!mapped->inode || stat(mapped->path, &status) || status.st_ino != mapped->inode)
        return NULL;
    for (struct pc_module *module = modules.first; module; module = module->next)
        if (module->inode == (int64_t)status.st_ino && module->size == status.st_size &&
            module->mtime_ns == nanoseconds(status.st_mtim) && !strcmp(module->path, mapped->path))
            return module;
    return NULL;
}

static void set_build_id(struct pc_spooled_module *record, const struct pc_fingerprint *id) {
    memcpy(record->build_id, id->bytes, record->build_id_size = (uint16_t)id->size);
}

struct pc_module *pc_module_open(const struct pc_mapped_file *mapped) {
    struct pc_module *module = find_unchanged(mapped);
    if (module)
        return module;
    size_t path_size = strlen(mapped->path) + 1;
    if (!(module = malloc(sizeof *module + path_size)))
        return NULL;
    struct origin origin = {.fd = -1};
    struct pc_image *image = load(mapped, &origin);
    *module = (struct pc_module){.next = modules.first,
                                 .id = ++modules.last_id,
                                 .is_interpreter = holds(mapped, pc_interpreter_address()),
                                 .image = image,
                                 .inode = (int64_t)origin.status.st_ino,
                                 .size = origin.status.st_size,
                                 .mtime_ns = nanoseconds(origin.status.st_mtim),
                                 .path = memcpy(module + 1, mapped->path, path_size)};
    modules.first = module;

    struct pc_spooled_module record = {.id = module->id,
                                       .inode = module->inode,
                                       .size = module->size,
                                       .mtime_ns = module->mtime_ns};
    if (image && image->fingerprint.is_build_id)
        set_build_id(&record, &image->fingerprint);
    bool ours = holds(mapped, (uint64_t)pc_module_open);
    record.flags = (module->is_interpreter ? PC_MODULE_INTERPRETER : 0) |
                   (ours ? PC_MODULE_OURS : 0) | (image ? 0 : PC_MODULE_LOST) |
                   (image && !ours && save_symbols(&record, &origin) ? PC_MODULE_HAS_COPY : 0);
    if (origin.fd >= 0)
        close(origin.fd);
    pc_define(PC_RECORD_MODULE, &record, sizeof record, mapped->path, path_size - 1);
    return module;
}

void pc_modules_hold(void) {
    for (const struct pc_module *module = modules.first; module; module = module->next)
        pc_definition_hold(PC_RECORD_MODULE, module->id);
}

static struct pc_standing_key key_in_list(const struct pc_mapped_file *mapped) {
    uint64_t hash = mapped->inode;
    for (const char *c = mapped->path; *c; c++)
        hash = hash * PC_HASH_FACTOR + (uint8_t)*c;
    return (struct pc_standing_key){PC_RECORD_MODULE, hash};
}

void pc_module_unlist(const struct pc_mapped_file *mapped) {
    pc_retire(key_in_list(mapped));
}

void pc_module_list(const struct pc_mapped_file *mapped) {
    struct pc_standing_key key = key_in_list(mapped);
    if (pc_is_standing(key))
        return;
    struct pc_spooled_module record = {0};
    struct origin origin = {.fd = -1};
    struct pc_elf elf; /* a whole image would cost a thousand times as much */
    struct pc_fingerprint id;
    if (open_regular(mapped->path, &origin)) {
        if (origin.status.st_ino == mapped->inode &&
            pc_elf_open(&elf, read_origin, &origin, PC_LAYOUT_FILE) && pc_elf_build_id(&elf, &id))
            set_build_id(&record, &id);
        close(origin.fd);
    }
    pc_spool_add_standing(key.number, PC_RECORD_MODULE, &record, sizeof record, mapped->path,
                          strlen(mapped->path));
}

void pc_modules_sweep(bool (*in_use)(const struct pc_module *module)) {
    for (struct pc_module **link = &modules.first, *module; (module = *link);) {
        if (in_use(module)) {
            link = &module->next;
            continue;
        }
        *link = module->next;
        pc_image_free(module->image);
        free(module);
    }
}

PC_RESET_AFTER_FORK(modules) {
    modules = (struct modules){0};
}
