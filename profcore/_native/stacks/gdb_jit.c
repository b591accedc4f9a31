#include "stacks/gdb_jit.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/fork_reset.h"
#include "base/table.h"
#include "capture/arch.h"
#include "os/safe_read.h"
#include "stacks/generated.h"

#define FOREVER INT64_MAX
#define DESCRIPTORS_MAX 16
#define OBJECTS_MAX 65536
#define CHECKS_PER_PASS 8

struct descriptor {
    uint32_t version, action;
    uint64_t relevant_entry, first_entry;
};

struct entry {
    uint64_t next, previous, file, file_size;
};

struct function {
    struct pc_mapping mapping;
    struct function *next;
};

/* What an entry's ELF file says. */
struct contents {
    uint64_t file, hash; /* the second tells it from a later one in the same memory */
    uint64_t start, end; /* of its code; the same when there is none to use */
    uint64_t table, table_size;
};

struct object {
    uint64_t descriptor, entry;
    struct contents contents;
    int64_t from_ns, seen_ns, until_ns;
    uint64_t checked_pass;
    struct pc_image *image;
    struct function *functions; /* those that were sampled */
};

static struct registry {
    uint64_t descriptors[DESCRIPTORS_MAX];
    size_t descriptor_count;
    struct pc_buffer objects; /* struct object */
    uint64_t pass, updated_pass;
    size_t next_to_check;
} registry;

#define OBJECTS ((struct object *)registry.objects.bytes)
#define COUNT (registry.objects.size / sizeof(struct object))

const struct pc_wanted_data pc_gdb_jit_descriptor = {
    "__jit_debug_descriptor", sizeof(struct descriptor), sizeof(struct descriptor), false};

void pc_gdb_jit_watch(uint64_t descriptor) {
    for (size_t i = 0; i < registry.descriptor_count; i++)
        if (registry.descriptors[i] == descriptor)
            return;
    if (registry.descriptor_count < DESCRIPTORS_MAX)
        registry.descriptors[registry.descriptor_count++] = descriptor;
    registry.updated_pass = 0;
}

static uint64_t first_entry(uint64_t address) {
    struct descriptor descriptor;
    return pc_safe_read(address, &descriptor, sizeof descriptor) && descriptor.version == 1
               ? descriptor.first_entry
               : 0;
}

static uint64_t hash_of(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = (hash + ((const uint8_t *)bytes)[i] + 1) * PC_HASH_FACTOR;
    return hash;
}

static struct contents read_contents(uint64_t file) {
    struct contents contents = {.file = file};
    struct pc_elf elf;
    struct pc_elf_sections sections;
    if (!pc_elf_open(&elf, pc_read_loaded, (void *)file, PC_LAYOUT_FILE) ||
        !pc_elf_read_sections(&elf, &sections))
        return contents;
    contents.hash = hash_of(hash_of(0, sections.headers, sections.count * sizeof(Elf64_Shdr)),
                            sections.names, sections.names_size);
    for (size_t i = 0; i < sections.count; i++) {
        const Elf64_Shdr *section = &sections.headers[i];
        if (!section->sh_addr || !section->sh_size || section->sh_type == SHT_NOBITS)
            continue;
        if (section->sh_flags & SHF_EXECINSTR) {
            contents.start =
                contents.end ? PC_MIN(contents.start, section->sh_addr) : section->sh_addr;
            contents.end = PC_MAX(contents.end, section->sh_addr + section->sh_size);
        } else if (!strcmp(pc_elf_section_name(&sections, i), ".eh_frame")) {
            contents.table = section->sh_addr;
            contents.table_size = section->sh_size;
        }
    }
    pc_elf_free_sections(&sections);
    return contents;
}

static bool is_registered(const struct object *object) {
    struct entry entry;
    return pc_safe_read(object->entry, &entry, sizeof entry) &&
           object->entry == (entry.previous ? pc_safe_read_word(entry.previous)
                                            : first_entry(object->descriptor)) &&
           entry.file == object->contents.file &&
           read_contents(entry.file).hash == object->contents.hash;
}

/* Whether it is still registered. Its code may have been replaced at any time since it last was. */
static bool check(struct object *object) {
    if (object->until_ns == FOREVER && object->checked_pass != registry.pass + 1) {
        object->checked_pass = registry.pass + 1;
        int64_t now = pc_now();
        /* The list may have been read in the middle of a change. */
        if (is_registered(object) || is_registered(object))
            object->seen_ns = now;
        else
            object->until_ns = object->seen_ns;
    }
    return object->until_ns == FOREVER;
}

static bool is_known(uint64_t entry) {
    for (size_t i = COUNT; i-- > 0;)
        if (OBJECTS[i].entry == entry && check(&OBJECTS[i]))
            return true;
    return false;
}

/* An address that has changed hands since it was last seen belongs to neither for that time. */
static void add(uint64_t descriptor, uint64_t entry, uint64_t file) {
    int64_t now = pc_now();
    struct object object = {
        descriptor, entry, read_contents(file), 0, now, FOREVER, registry.pass + 1, NULL, NULL};
    for (struct object *other = OBJECTS; other && other < OBJECTS + COUNT; other++)
        if (other->contents.start < object.contents.end &&
            object.contents.start < other->contents.end && !check(other))
            object.from_ns = now;
    pc_buffer_add(&registry.objects, &object, sizeof object);
}

/* New entries are put first. */
static void update(void) {
    registry.updated_pass = registry.pass + 1;
    for (size_t i = 0; i < registry.descriptor_count; i++) {
        struct entry entry;
        for (uint64_t at = first_entry(registry.descriptors[i]), steps = 0;
             at && COUNT < OBJECTS_MAX && steps++ < OBJECTS_MAX && !is_known(at) &&
             pc_safe_read(at, &entry, sizeof entry);
             at = entry.next)
            add(registry.descriptors[i], at, entry.file);
    }
}

/* The file's own table is not relocated, but the one that was loaded with the code is. */
static bool load_image(struct object *object) {
    const struct contents *contents = &object->contents;
    if (!object->image &&
        (object->image = pc_image_of_live_code(PC_OWN_ARCH, pc_generated_code_at)))
        pc_eh_frame_load_section(&object->image->table, pc_read_loaded, contents->table,
                                 contents->table_size, contents->start);
    return object->image;
}

static const struct pc_mapping *function_at(struct object *object, uint64_t address) {
    for (const struct function *known = object->functions; known; known = known->next)
        if (address >= known->mapping.range.start && address < known->mapping.range.end)
            return &known->mapping;
    struct pc_elf elf;
    struct pc_function_symbol symbol;
    struct function *function;
    if (object->until_ns != FOREVER ||
        !pc_elf_open(&elf, pc_read_loaded, (void *)object->contents.file, PC_LAYOUT_FILE) ||
        !pc_elf_find_function(&elf, address, &symbol) || !is_registered(object))
        return NULL;
    /* CPython 3.15 registers its traces, which stacks/jit_frames.h deals with. */
    if (!strncmp(symbol.name, "py::jit", strlen("py::jit"))) {
        object->contents.end = object->contents.start;
        return NULL;
    }
    if (!load_image(object) || !(function = calloc(1, sizeof *function)))
        return NULL;
    function->mapping.range =
        (struct pc_code_range){symbol.address, symbol.address + symbol.size, object->image, 0};
    function->mapping.module = pc_module_of_function(symbol.name);
    function->next = object->functions;
    return &(object->functions = function)->mapping;
}

const struct pc_mapping *pc_gdb_jit_find(uint64_t address, int64_t time_ns) {
    if (registry.updated_pass != registry.pass + 1)
        update();
    for (struct object *object = OBJECTS; object && object < OBJECTS + COUNT; object++) {
        if (address < object->contents.start || address >= object->contents.end)
            continue;
        check(object);
        const struct pc_mapping *function = time_ns >= object->from_ns && time_ns < object->until_ns
                                                ? function_at(object, address)
                                                : NULL;
        if (function)
            return function;
    }
    return NULL;
}

static void release(struct object *object) {
    for (struct function *function; (function = object->functions); free(function)) {
        object->functions = function->next;
        if (function->mapping.module)
            pc_module_close(function->mapping.module);
    }
    pc_image_free(object->image);
}

static void drop_retired_before(int64_t time_ns) {
    size_t kept = 0, count = COUNT;
    for (size_t i = 0; i < count; i++)
        if (OBJECTS[i].until_ns <= time_ns)
            release(&OBJECTS[i]);
        else if (kept++ != i)
            OBJECTS[kept - 1] = OBJECTS[i];
    registry.objects.size = kept * sizeof *OBJECTS;
}

void pc_gdb_jit_end_pass(int64_t horizon_ns) {
    /* The list can only have grown in a pass that has read it. */
    if (registry.updated_pass == registry.pass + 1) {
        for (size_t i = 0; i < PC_MIN(CHECKS_PER_PASS, COUNT); i++)
            check(&OBJECTS[registry.next_to_check++ % COUNT]);
        drop_retired_before(horizon_ns);
    }
    registry.pass++;
}

void pc_gdb_jit_clear(void) {
    drop_retired_before(FOREVER);
    pc_buffer_clear(&registry.objects);
    registry = (struct registry){0};
}

PC_RESET_AFTER_FORK(gdb_jit) {
    registry = (struct registry){0};
}
