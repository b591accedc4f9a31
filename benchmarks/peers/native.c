/* The floors: one perf event on user code, with a handler that only counts, and hooks on the
 * allocators that only call those. And the workloads' C. */
#include <Python.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define THREADS_MAX 1024

long floor_signals;
static int events[THREADS_MAX], thread_count;
static struct sigaction before;

static void count(int number) {
    (void)number;
    floor_signals++;
}

static int open_event(int tid, long period_ns) {
    struct perf_event_attr attributes = {.size = sizeof attributes,
                                         .type = PERF_TYPE_SOFTWARE,
                                         .config = PERF_COUNT_SW_TASK_CLOCK,
                                         .sample_period = period_ns,
                                         .exclude_kernel = 1,
                                         .exclude_callchain_kernel = 1};
    return syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

int floor_start(const int *tids, int tid_count, long period_ns) {
    struct sigaction action = {.sa_handler = count, .sa_flags = SA_RESTART};
    sigaction(SIGURG, &action, &before);
    for (thread_count = 0; thread_count < tid_count && thread_count < THREADS_MAX; thread_count++) {
        int tid = tids[thread_count], fd = events[thread_count] = open_event(tid, period_ns);
        if (fd < 0 || fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, tid}) ||
            fcntl(fd, F_SETSIG, SIGURG) || fcntl(fd, F_SETFL, O_ASYNC))
            return -1;
    }
    return 0;
}

void floor_stop(void) {
    while (thread_count--)
        close(events[thread_count]);
    sigaction(SIGURG, &before, NULL);
}

void call_back(void (*callback)(void)) {
    callback();
    __asm__ volatile("" ::: "memory"); /* no tail call */
}

static PyMemAllocatorEx below[3];
static int passes_through;

static void *pass_malloc(void *next, size_t size) {
    return ((PyMemAllocatorEx *)next)->malloc(((PyMemAllocatorEx *)next)->ctx, size);
}

static void *pass_calloc(void *next, size_t count, size_t size) {
    return ((PyMemAllocatorEx *)next)->calloc(((PyMemAllocatorEx *)next)->ctx, count, size);
}

static void *pass_realloc(void *next, void *block, size_t size) {
    return ((PyMemAllocatorEx *)next)->realloc(((PyMemAllocatorEx *)next)->ctx, block, size);
}

static void pass_free(void *next, void *block) {
    ((PyMemAllocatorEx *)next)->free(((PyMemAllocatorEx *)next)->ctx, block);
}

long counted;

static void *count_malloc(void *next, size_t size) {
    counted++;
    return pass_malloc(next, size);
}

static void *pass_libc_malloc(size_t size) {
    return malloc(size);
}

static void pass_libc_free(void *block) {
    free(block);
}

void pass_through_start(int counts) {
    passes_through = 1;
    for (int domain = PYMEM_DOMAIN_MEM; domain <= PYMEM_DOMAIN_OBJ; domain++) {
        PyMem_GetAllocator(domain, &below[domain]);
        PyMem_SetAllocator(domain,
                           &(PyMemAllocatorEx){&below[domain], counts ? count_malloc : pass_malloc,
                                               pass_calloc, pass_realloc, pass_free});
    }
}

void pass_through_stop(void) {
    passes_through = 0;
    for (int domain = PYMEM_DOMAIN_MEM; domain <= PYMEM_DOMAIN_OBJ; domain++)
        PyMem_SetAllocator(domain, &below[domain]);
}

/* Blocks of 16 to 1,039 bytes, of which 1,024 are live. Each is written to once. */
void allocate_and_free(int count) {
    char *blocks[1024] = {0};
    void *(*volatile allocate)(size_t) = passes_through ? pass_libc_malloc : malloc;
    void (*volatile release)(void *) = passes_through ? pass_libc_free : free;
    for (unsigned random = 1; count--; random = random * 1664525 + 1013904223) {
        char **place = &blocks[random >> 22];
        release(*place);
        *place = allocate(16 + (random >> 8) % 1024);
        *(volatile char *)*place = 1;
    }
    for (int i = 0; i < 1024; i++)
        free(blocks[i]);
}

/* Blocks that are never freed. */
void hold(long count, long size) {
    while (count--)
        *(volatile char *)malloc(size) = 1;
}

void *imported_malloc(void) {
    return malloc;
}
