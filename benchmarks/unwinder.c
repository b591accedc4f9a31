/* Run by unwinder.py: the cost of a cached frame, and of loading and keeping each argument. */
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "elf/symbol_copy.h"
#include "process.h"

#define DEPTH 1600
#define ROUNDS 101

long outer(long n, void (*innermost)(void));
long recurse(long depth, void (*innermost)(void));

static struct sample sample;

/* Each round adds six frames of different shapes, one of them with DWARF expressions. */
static void mixed(void) {
    static int depth;
    ucontext_t context;
    if ((depth += 6) < DEPTH)
        outer(1, mixed);
    else if (getcontext(&context) == 0)
        sample = take_sample(&context);
}

static bool read_file(void *fd, uint64_t position, void *out, size_t size) {
    return pread(*(int *)fd, out, size, (off_t)position) == (ssize_t)size;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times) {
    qsort(times, ROUNDS, sizeof *times, compare);
    return times[ROUNDS / 2];
}

static void time_frames(const char *title) {
    static struct pc_native_frame frames[2 * DEPTH];
    double times[ROUNDS];
    enum pc_unwind_end end;
    for (int i = 0; i < ROUNDS; i++) {
        double start = now();
        size_t count = unwind_sample(&sample, frames, 2 * DEPTH, &end);
        times[i] = (now() - start) / count;
        if (end != PC_UNWIND_ROOT)
            abort();
    }
    printf("%s: %.1f ns a frame\n", title, median(times));
}

static void time_file(const char *path) {
    double loading[ROUNDS], keeping[ROUNDS];
    int fd = open(path, O_RDONLY);
    for (int i = 0; i < ROUNDS; i++) {
        FILE *kept = tmpfile();
        double start = now();
        pc_image_free(pc_image_load(read_file, &fd, PC_LAYOUT_FILE));
        loading[i] = now() - start;
        if (!pc_copy_symbols(read_file, &fd, PC_LAYOUT_FILE, fileno(kept)))
            abort();
        keeping[i] = now() - start - loading[i];
        fclose(kept);
    }
    close(fd);
    printf("%s: load %.2f ms, keep %.2f ms\n", path, median(loading) / 1e6, median(keeping) / 1e6);
}

int main(int argc, char **argv) {
    load_modules();
    mixed();
    time_frames("mixed frames, one in six realigned");
    recurse(DEPTH, mixed);
    time_frames("plain recursion");
    for (int i = 1; i < argc; i++)
        time_file(argv[i]);
}
