/* What every file may need. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PC_MIN(a, b) ((a) < (b) ? (a) : (b))
#define PC_MAX(a, b) ((a) > (b) ? (a) : (b))
#define PC_LENGTH(array) (sizeof(array) / sizeof *(array))
/* 2^64 over the golden ratio: multiplying by it spreads a key over the high bits. */
#define PC_HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)

/* For plain fields that another thread, another process or the kernel also uses. */
#define PC_LOAD(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define PC_STORE(field, value) __atomic_store_n(&(field), (value), __ATOMIC_RELEASE)

/* Marks each function outside capture/ that the signal handler reaches. Signal-safe means no lock,
 * no allocation, no loader and no Python API. It may change errno, which the handler restores. */
#define PC_SIGNAL_SAFE

/* Has no frame of its own, also without optimization. */
#define PC_INLINE static inline __attribute__((always_inline))

/* Marks a hook whose frame stands among the program's. The linker gathers such functions in one
 * range of code, which is left out of all stacks. */
#define PC_HIDDEN_HOOK __attribute__((section("pc_hidden")))
