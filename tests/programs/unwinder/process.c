#include "process.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "unwind/waiting_aarch64.h"

#define MODULES_MAX 256
#define FRAMES_MAX 4096

static struct module {
    struct pc_code_range code; /* first, so that a frame leads back to its module */
    char path[512];
} modules[MODULES_MAX];
static size_t module_count;

bool frame_pointers_only, waiting;

static bool read_file(void *fd, uint64_t position, void *out, size_t size) {
    return pread(*(int *)fd, out, size, (off_t)position) == (ssize_t)size;
}

static bool read_mapping(void *range, uint64_t position, void *out, size_t size) {
    const struct pc_code_range *code = range;
    if (position + size > code->end - code->start)
        return false;
    memcpy(out, (const void *)(code->start + position), size);
    return true;
}

static bool read_memory(uint64_t address, void *out, size_t size) {
    static int fd;
    fd = fd ? fd : open("/proc/self/mem", O_RDONLY);
    return read_file(&fd, address, out, size);
}

void forget_modules(void) {
    while (module_count)
        pc_image_free(modules[--module_count].code.image);
}

void load_modules(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[1024], access[8];
    forget_modules();
    while (fgets(line, sizeof line, maps) && module_count < MODULES_MAX) {
        struct module *module = memset(&modules[module_count], 0, sizeof *module);
        struct pc_code_range *code = &module->code;
        uint64_t offset;
        sscanf(line, "%" SCNx64 "-%" SCNx64 " %7s %" SCNx64 " %*s %*s %511[^\n]", &code->start,
               &code->end, access, &offset, module->path);
        if (access[2] != 'x')
            continue;
        int fd = module->path[0] == '/' ? open(module->path, O_RDONLY) : -1;
        if (fd >= 0) {
            code->image = pc_image_load(read_file, &fd, PC_LAYOUT_FILE);
            close(fd);
        } else if (code->start == getauxval(AT_SYSINFO_EHDR)) {
            code->image = pc_image_load(read_mapping, code, PC_LAYOUT_LOADED);
        }
        if (!code->image || pc_image_bias(code->image, code->start, code->end, offset, &code->bias))
            module_count++;
    }
    fclose(maps);
}

const struct pc_code_range *find_code(void *unused, uint64_t address) {
    (void)unused;
    for (size_t i = 0; i < module_count; i++)
        if (address >= modules[i].code.start && address < modules[i].code.end)
            return &modules[i].code;
    return NULL;
}

struct sample take_sample(const ucontext_t *context) {
    struct sample sample = {0};
    struct pc_registers *registers = &sample.registers;
#ifdef __x86_64__
    static const int order[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15};
    for (size_t i = 0; i < 16; i++)
        registers->value[i] = (uint64_t)context->uc_mcontext.gregs[order[i]];
    registers->known = 0xffff;
    registers->pc = (uint64_t)context->uc_mcontext.gregs[REG_RIP];
    uint64_t low = registers->value[7] - 128;
#else
    memcpy(registers->value, context->uc_mcontext.regs, 31 * sizeof(uint64_t));
    registers->known = 0xffffffff;
    registers->pc = context->uc_mcontext.pc;
    uint64_t low = registers->value[31] = context->uc_mcontext.sp;
#endif
    uint64_t main_top = getauxval(AT_RANDOM);
    size_t size = (main_top - low < (4 << 20) ? main_top : (uint64_t)pthread_self()) - low;
    sample.stack =
        (struct pc_stack_copy){low, size, memcpy(malloc(size), (void *)low, size), false, false};
    return sample;
}

size_t unwind_sample(const struct sample *sample, struct pc_native_frame *frames, size_t capacity,
                     enum pc_unwind_end *end) {
    struct pc_unwind_input input = {
#ifdef __x86_64__
        .arch = PC_ARCH_X86_64,
#else
        .arch = PC_ARCH_AARCH64,
#endif
        .frame_pointers_only = frame_pointers_only,
        .registers = &sample->registers,
        .stack = sample->stack,
        .find_code = find_code,
    };
    if (waiting)
        return pc_unwind_waiting_aarch64(&input, read_memory, frames, capacity, end);
    return pc_unwind(&input, frames, capacity, end);
}

void print_sample(const struct sample *sample) {
    static const char *const ends[] = {"root", "truncated", "no-rule", "register", "bad-step"};
    static struct pc_native_frame frames[FRAMES_MAX];
    enum pc_unwind_end end;
    size_t count = unwind_sample(sample, frames, FRAMES_MAX, &end);
    fputs(ends[end], stdout);
    for (size_t i = 0; i < count; i++) {
        const struct module *module = (const struct module *)frames[i].code;
        if (i + 1 < count && (frames[i].cfa != frames[i + 1].sp || frames[i].cfa < frames[i].sp))
            abort();
        printf("\t%s@%" PRIx64, module ? module->path : "",
               frames[i].address - (module ? module->code.bias : 0));
    }
    putchar('\n');
    fflush(stdout);
}
