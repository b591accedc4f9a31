// The native half of the stress workload. Each function returns a value that its caller checks.
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <stdexcept>
#include <sys/select.h>
#include <time.h>

namespace {

struct Counted {
    long &destroyed;
    ~Counted() {
        destroyed++;
    }
};

__attribute__((noinline)) void throw_from(int depth, long &destroyed) {
    Counted counted{destroyed};
    if (depth > 1)
        throw_from(depth - 1, destroyed);
    else if (depth == 1)
        throw std::runtime_error("thrown on purpose");
}

} // namespace

extern "C" {

// The sum of 0 to count - 1, in floating point, or -1 if errno changed meanwhile.
long add_up(long count) {
    volatile int *error = &errno;
    double sum = 0;
    *error = EDOM;
    for (long i = 0; i < count; i++)
        sum += (double)i;
    return *error == EDOM ? (long)sum : -1;
}

long add_up_deep(int depth, long count) {
    volatile long room[16];
    room[0] = depth ? add_up_deep(depth - 1, count) : add_up(count);
    return room[0];
}

long add_up_in_thread(long count) {
    pthread_t thread;
    void *sum = nullptr;
    auto work = [](void *count) { return (void *)add_up((long)count); };
    if (pthread_create(&thread, nullptr, work, (void *)count) == 0)
        pthread_join(thread, &sum);
    return (long)sum;
}

long add_up_in_library(const char *path, long count) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return -1;
    long sum = ((long (*)(long))dlsym(library, "add_up"))(count);
    return dlclose(library) ? -1 : sum;
}

long count_destructors(int depth, int throws) {
    long destroyed = 0;
    for (int i = 0; i < throws; i++) {
        try {
            throw_from(depth, destroyed);
        } catch (const std::runtime_error &) {
        }
    }
    return destroyed;
}

// Blocks are made, resized and freed at random, and the last ones by another thread.
long count_spoilt_blocks(unsigned seed, int largest) {
    char *blocks[16] = {};
    long spoilt = 0;
    for (int i = 0; i < 200; i++) {
        int slot = rand_r(&seed) % 16, size = 1 + rand_r(&seed) % largest;
        spoilt += blocks[slot] && *blocks[slot] != slot;
        if (rand_r(&seed) % 2)
            free(blocks[slot]), blocks[slot] = (char *)(i % 2 ? malloc(size) : calloc(1, size));
        else
            blocks[slot] = (char *)realloc(blocks[slot], size);
        memset(blocks[slot], slot, size);
    }
    auto release = [](void *blocks) -> void * {
        for (int slot = 0; slot < 16; slot++)
            free(((char **)blocks)[slot]);
        return nullptr;
    };
    pthread_t thread;
    if (pthread_create(&thread, nullptr, release, blocks) == 0)
        pthread_join(thread, nullptr);
    return spoilt;
}

// These calls fail with EINTR whatever SA_RESTART says, and Python would hide that.
long count_interruptions(int rounds, long work) {
    long interrupted = 0;
    for (int i = 0; i < rounds; i++) {
        timespec nap{0, 20000};
        timeval wait{0, 20};
        add_up(work);
        interrupted += nanosleep(&nap, nullptr) != 0;
        add_up(work);
        interrupted += select(0, nullptr, nullptr, nullptr, &wait) != 0;
        add_up(work);
        interrupted += ppoll(nullptr, 0, &nap, nullptr) != 0;
    }
    return interrupted;
}
}
