/* The library that worker_library.py compiles, and that only its workers load. */

static __attribute__((noinline)) int is_prime(long number) {
    for (long divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            return 0;
    return number > 1;
}

long count_primes(long start, long end) {
    long count = 0;
    for (long number = start; number < end; number++)
        count += is_prime(number);
    return count;
}
