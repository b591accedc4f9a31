/* A library with threads of its own. Built with -DUSER, it is a second one that only uses them. */
#include <pthread.h>
#include <semaphore.h>
#include <time.h>
#include <unistd.h>

struct job {
    double seconds;
    void (*callback)(void);
    sem_t done;
};

void submit(struct job *job);

#ifdef USER
void run_through_user(double seconds) {
    struct job job = {.seconds = seconds};
    sem_init(&job.done, 0, 0);
    submit(&job);
    while (sem_wait(&job.done)) {
    }
}
#else
static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noinline)) void crunch(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        for (volatile int i = 0; i < 100000; i++) {
        }
}

void tidy_up(void *unused) {
    (void)unused;
    crunch(0.02);
}

static int queue[2];

static void *serve(void *unused) {
    for (struct job *job; read(queue[0], &job, sizeof job) == sizeof job; sem_post(&job->done)) {
        crunch(job->seconds);
        if (job->callback)
            job->callback();
    }
    return unused;
}

__attribute__((constructor)) static void start_pool(void) {
    pthread_t thread;
    for (int i = pipe(queue); i < 2; i++)
        pthread_create(&thread, NULL, serve, NULL);
}

void submit(struct job *job) {
    while (write(queue[1], &job, sizeof job) != sizeof job) {
    }
}

void run_and_call_back(double seconds, void (*callback)(void)) {
    struct job job = {seconds, callback};
    sem_init(&job.done, 0, 0);
    submit(&job);
    while (sem_wait(&job.done)) {
    }
}

void run_on_pool(double seconds) {
    run_and_call_back(seconds, NULL);
}

static volatile int housekeeping;

static void *keep_house(void *unused) {
    while (housekeeping)
        crunch(0.001);
    return unused;
}

void set_housekeeping(int on) {
    static pthread_t thread;
    if ((housekeeping = on))
        pthread_create(&thread, NULL, keep_house, NULL);
    else
        pthread_join(thread, NULL);
}
#endif
