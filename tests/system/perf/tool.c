/* A program that is not Python. It spins in main -> outer -> middle -> inner, and prints the
 * CPU seconds that it used. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define KEPT __attribute__((noinline, noipa))

static volatile unsigned long sink;

KEPT static void inner(void) {
    for (int i = 0; i < 1000000; i++)
        sink += i;
}

KEPT static void middle(void) {
    inner();
    sink++;
}

KEPT static void outer(void) {
    middle();
    sink++;
}

int main(int count, char **arguments) {
    while (count > 1 && clock() < atof(arguments[1]) * CLOCKS_PER_SEC)
        outer();
    printf("%f\n", (double)clock() / CLOCKS_PER_SEC);
}
