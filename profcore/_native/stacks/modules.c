#include "stacks/modules.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/table.h"
#include "cpython/interpreter.h"
#include "os/descriptors.h"
#include "os/safe_read.h"
#include "spool/spool.h"
#include "stacks/symbol_files.h"
#include "unwind/rules.h"

#define DESCRIPTORS_MAX 64
/* Time for the reader to take a descriptor over. */
#define KEPT_AFTER_UNLOADING (3 * PC_SECOND)

struct listed {
    uint64_t key;
    struct pc_fingerprint build_id;
};

static struct modules {
    struct pc_module *first;
    struct pc_buffer listed; /* struct listed */
    uint32_t last_id;
    int descriptors;
    int64_t checked_ns;
} modules;

/* What the parent had read of its libraries when it forked, which saves reading them again. */
static struct modules inherited;
static _Atomic bool is_resting;

/* An open file, or the memory of a loaded one. */
struct origin {
    int fd;
    uint64_t header;
    struct stat status;
};

static int64_t nanoseconds(struct timespec time) {
    return time.tv_sec * PC_SECOND + time.tv_nsec;
}

bool pc_read_loaded(void *start, uint64_t position, void *out, size_t size) {
    return pc_safe_read((uint64_t)start + position, out, size);
}

/* Fails once the file is being overwritten, or one library would get the other's names. */
static bool read_origin(void *source, uint64_t position, void *out, size_t size) {
    const struct origin *origin = source;
    struct stat now;
    if (origin->fd < 0)
        return pc_read_loaded((void *)origin->header, position, out, size);
    return position <= INT64_MAX &&
           pread(origin->fd, out, size, (off_t)position) == (ssize_t)size &&
           fstat(origin->fd, &now) == 0 &&
           nanoseconds(now.st_mtim) == nanoseconds(origin->status.st_mtim);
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

static enum pc_presence presence_of(const struct pc_fingerprint *print, uint64_t bias) {
    uint8_t live[PC_FINGERPRINT_MAX];
    if (!pc_safe_read(print->address + bias, live, print->size))
        return PC_UNMAPPED;
    return memcmp(live, print->bytes, print->size) ? PC_REPLACED : PC_PRESENT;
}

enum pc_presence pc_image_presence(const struct pc_image *image, uint64_t bias) {
    return presence_of(&image->fingerprint, bias);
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

static bool is_as_recorded(const struct pc_spooled_module *record, const struct stat *status) {
    return record->inode == (int64_t)status->st_ino && record->size == status->st_size &&
           record->mtime_ns == nanoseconds(status->st_mtim);
}

static struct pc_image *take_inherited(const struct origin *origin, const char *path) {
    for (struct pc_module *module = inherited.first; module && origin->fd >= 0;
         module = module->next)
        if (is_as_recorded(&module->record, &origin->status) && !strcmp(module->path, path)) {
            struct pc_image *image = module->image;
            module->image = NULL;
            return image;
        }
    return NULL;
}

static struct pc_image *load_checked(struct origin *origin, const struct pc_mapped_file *mapped) {
    struct pc_image *image = take_inherited(origin, mapped->path);
    if (!image)
        image = pc_image_load(read_origin, origin, layout_of(origin));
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

/* Only in a table of our own, and far from its limit, which the timers need. */
static bool may_keep(int fd) {
    struct rlimit limit;
    return fd > 0 && pc_descriptors_are_private() && modules.descriptors < DESCRIPTORS_MAX &&
           getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd < limit.rlim_cur / 2;
}

/* Takes over the origin's descriptor. */
static void keep_symbols(struct pc_spooled_module *record, struct origin *origin) {
    bool is_deleted = origin->fd < 0 || !origin->status.st_nlink;
    bool can_keep = may_keep(origin->fd);
    bool is_urgent = is_deleted && !can_keep;
    if (!pc_symbols_save(record, read_origin, origin, layout_of(origin), is_urgent) && can_keep) {
        record->descriptor = origin->fd;
        origin->fd = -1;
        modules.descriptors++;
    }
}

/* The descriptor may be the last way to a deleted library, and the reader may not have come yet. */
static void close_descriptor(struct pc_spooled_module *record) {
    struct origin origin = {.fd = (int)record->descriptor};
    if (!origin.fd)
        return;
    if (fstat(origin.fd, &origin.status) == 0 && !origin.status.st_nlink &&
        is_as_recorded(record, &origin.status))
        pc_symbols_save(record, read_origin, &origin, PC_LAYOUT_FILE, true);
    close(origin.fd);
    record->descriptor = 0;
    modules.descriptors--;
}

void pc_modules_end_pass(int64_t now) {
    if (now - modules.checked_ns < PC_SECOND)
        return;
    modules.checked_ns = now;
    pc_symbols_recount(now);
    for (struct pc_module *module = modules.first; module; module = module->next)
        if (module->record.descriptor &&
            pc_image_presence(module->image, module->bias) == PC_PRESENT)
            module->present_ns = now;
        else if (now - module->present_ns > KEPT_AFTER_UNLOADING)
            close_descriptor(&module->record);
}

/* By the file's segments, as the mapping that was sampled first may be one of several. */
static bool holds(const struct pc_module *module, const struct pc_mapped_file *mapped,
                  uint64_t address) {
    return module->image ? pc_image_has_code(module->image, address - module->bias)
                         : address >= mapped->start && address < mapped->end;
}

static struct pc_module *find_unchanged(const struct pc_mapped_file *mapped) {
    struct stat status;
    if (!mapped->inode || stat(mapped->path, &status) || status.st_ino != mapped->inode)
        return NULL;
    for (struct pc_module *module = modules.first; module; module = module->next)
        if (is_as_recorded(&module->record, &status) && !strcmp(module->path, mapped->path))
            return module;
    return NULL;
}

static void set_build_id(struct pc_spooled_module *record, const struct pc_fingerprint *id) {
    memcpy(record->build_id, id->bytes, record->build_id_size = (uint16_t)id->size);
}

static struct pc_module *add_module(const char *path) {
    size_t path_size = strlen(path) + 1;
    struct pc_module *module = malloc(sizeof *module + path_size);
    if (!module)
        return NULL;
    *module = (struct pc_module){.next = modules.first,
                                 .id = ++modules.last_id,
                                 .present_ns = pc_now(),
                                 .path = memcpy(module + 1, path, path_size)};
    return modules.first = module;
}

static void define(const struct pc_module *module) {
    pc_define(PC_RECORD_MODULE, &module->record, sizeof module->record, module->path,
              strlen(module->path));
}

struct pc_module *pc_module_open(const struct pc_mapped_file *mapped) {
    struct pc_module *module = find_unchanged(mapped);
    if (module || !(module = add_module(mapped->path)))
        return module;
    struct origin origin = {.fd = -1};
    struct pc_image *image = module->image = load(mapped, &origin);
    if (image)
        pc_image_bias(image, mapped->start, mapped->end, mapped->offset, &module->bias);
    module->is_interpreter = holds(module, mapped, pc_interpreter_address());

    struct pc_spooled_module *record = &module->record;
    bool ours = holds(module, mapped, (uint64_t)pc_module_open);
    *record = (struct pc_spooled_module){
        .id = module->id,
        .flags = (module->is_interpreter ? PC_MODULE_INTERPRETER : 0) |
                 (ours ? PC_MODULE_OURS : 0) | (image ? 0 : PC_MODULE_LOST),
        .inode = (int64_t)origin.status.st_ino,
        .size = origin.status.st_size,
        .mtime_ns = nanoseconds(origin.status.st_mtim)};
    if (image && image->fingerprint.is_build_id)
        set_build_id(record, &image->fingerprint);
    if (image && !ours)
        keep_symbols(record, &origin);
    if (origin.fd >= 0)
        close(origin.fd);
    define(module);
    return module;
}

struct pc_module *pc_module_of_function(const char *name) {
    struct pc_module *module = add_module(name);
    if (module) {
        module->record = (struct pc_spooled_module){.id = module->id, .flags = PC_MODULE_FUNCTION};
        define(module);
    }
    return module;
}

bool pc_module_find_data(const struct pc_mapped_file *mapped, const struct pc_wanted_data *wanted,
                         struct pc_data_symbol *found) {
    struct origin origin = {.fd = -1};
    if (!open_regular(mapped->path, &origin))
        return false;
    struct pc_elf elf;
    struct pc_fingerprint id;
    uint64_t bias = 0;
    bool is_found = pc_elf_open(&elf, read_origin, &origin, PC_LAYOUT_FILE) &&
                    pc_mapping_bias(elf.segments, elf.segment_count, mapped->start, mapped->end,
                                    mapped->offset, &bias) &&
                    (pc_elf_build_id(&elf, &id) ? presence_of(&id, bias) == PC_PRESENT
                                                : origin.status.st_ino == mapped->inode) &&
                    pc_elf_find_data(&elf, wanted, found);
    close(origin.fd);
    if (is_found)
        found->address += bias;
    return is_found;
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

static struct listed *find_listed(const struct modules *among, uint64_t key) {
    for (size_t offset = 0; offset < among->listed.size; offset += sizeof(struct listed))
        if (((struct listed *)(among->listed.bytes + offset))->key == key)
            return (struct listed *)(among->listed.bytes + offset);
    return NULL;
}

void pc_module_unlist(const struct pc_mapped_file *mapped) {
    struct pc_standing_key key = key_in_list(mapped);
    pc_retire(key);
    struct listed *entry = find_listed(&modules, key.number);
    if (entry) {
        modules.listed.size -= sizeof *entry;
        memmove(entry, modules.listed.bytes + modules.listed.size, sizeof *entry);
    }
}

static struct pc_fingerprint read_build_id(const struct pc_mapped_file *mapped) {
    struct origin origin = {.fd = -1};
    struct pc_elf elf; /* a whole image would cost a thousand times as much */
    struct pc_fingerprint id;
    if (!open_regular(mapped->path, &origin))
        return (struct pc_fingerprint){0};
    bool found = origin.status.st_ino == mapped->inode &&
                 pc_elf_open(&elf, read_origin, &origin, PC_LAYOUT_FILE) &&
                 pc_elf_build_id(&elf, &id);
    close(origin.fd);
    return found ? id : (struct pc_fingerprint){0};
}

void pc_module_list(const struct pc_mapped_file *mapped) {
    struct pc_standing_key key = key_in_list(mapped);
    if (pc_is_standing(key))
        return;
    /* Another file may have got the inode since. Then the memory does not hold that id. */
    const struct listed *known = find_listed(&inherited, key.number);
    bool is_known = known && known->build_id.size &&
                    presence_of(&known->build_id, mapped->header) == PC_PRESENT;
    struct listed entry = {key.number, is_known ? known->build_id : read_build_id(mapped)};
    pc_buffer_add(&modules.listed, &entry, sizeof entry);
    struct pc_spooled_module record = {0};
    set_build_id(&record, &entry.build_id);
    pc_spool_add_standing(key.number, PC_RECORD_MODULE, &record, sizeof record, mapped->path,
                          strlen(mapped->path));
}

static void remove_module(struct pc_module **link) {
    struct pc_module *module = *link;
    *link = module->next;
    close_descriptor(&module->record);
    pc_image_free(module->image);
    free(module);
}

void pc_module_close(struct pc_module *module) {
    struct pc_module **link = &modules.first;
    while (*link != module)
        link = &(*link)->next;
    remove_module(link);
}

void pc_modules_sweep(bool (*in_use)(const struct pc_module *module)) {
    for (struct pc_module **link = &modules.first; *link;)
        if ((*link)->record.flags & PC_MODULE_FUNCTION || in_use(*link))
            link = &(*link)->next;
        else
            remove_module(link);
}

void pc_modules_set_resting(bool resting) {
    is_resting = resting;
}

PC_RESET_AFTER_FORK(modules) {
    if (!is_resting)
        inherited = (struct modules){0};
    else if (modules.first)
        inherited = modules;
    modules = (struct modules){0};
}
