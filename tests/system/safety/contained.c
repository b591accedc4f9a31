/* A program or library whose function NAME spins, as it is or as a copy in generated code. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define CODE_SIZE 128

__attribute__((noinline, noipa)) static void NAME(void) {
    for (volatile int i = 0; i < 1000000; i++) {
    }
}

__attribute__((noinline, noipa)) static void repeat(void (*function)(void)) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
        function();
}

void run_compiled(void) {
    repeat(NAME);
}

void run_generated(void) {
    int everything = PROT_READ | PROT_WRITE | PROT_EXEC;
    char path[64], *code = mmap(NULL, CODE_SIZE, everything, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, NAME, CODE_SIZE);
    __builtin___clear_cache(code, code + CODE_SIZE);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%p %x generated inside\n", code, CODE_SIZE);
    fclose(map);
    repeat((void (*)(void))code);
}

/* Says when it has done its work, and lives on until its input ends. */
int main(int count, char **arguments) {
    (count > 1 && !strcmp(arguments[1], "generated") ? run_generated : run_compiled)();
    puts("done");
    fflush(stdout);
    getchar();
}
