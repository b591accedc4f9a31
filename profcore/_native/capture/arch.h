/* All that differs between the processors that profcore records on. Signal-safe. */
#pragma once

#include <ucontext.h>

#include "unwind/unwind.h"

#if defined(__x86_64__)

#define PC_OWN_ARCH PC_ARCH_X86_64
#define PC_OWN_SP 7
#define PC_RED_ZONE 128
#define PC_CALL_REGISTERS {PC_OWN_SP, 5, 1} /* rdi and rdx */
#define PC_CALL_INSTRUCTION 0x050f
#define PC_CALL_SIZE 2

static inline void pc_registers_at_signal(const ucontext_t *context, struct pc_registers *out) {
    static const uint8_t by_dwarf_number[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                              REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                              REG_R12, REG_R13, REG_R14, REG_R15};
    for (size_t i = 0; i < sizeof by_dwarf_number; i++)
        out->value[i] = (uint64_t)context->uc_mcontext.gregs[by_dwarf_number[i]];
    out->pc = (uint64_t)context->uc_mcontext.gregs[REG_RIP];
    out->known = UINT16_MAX;
}

static inline uint64_t pc_sp_at_signal(const ucontext_t *context) {
    return (uint64_t)context->uc_mcontext.gregs[REG_RSP];
}

static inline uint64_t pc_pc_at_signal(const ucontext_t *context) {
    return (uint64_t)context->uc_mcontext.gregs[REG_RIP];
}

static inline long pc_call_number_at_signal(const ucontext_t *context) {
    return context->uc_mcontext.gregs[REG_RAX];
}

/* The thread is about to make a system call, and goes on as if that had returned. */
static inline void pc_return_from_call(ucontext_t *context, long result) {
    context->uc_mcontext.gregs[REG_RAX] = result;
    context->uc_mcontext.gregs[REG_RIP] += PC_CALL_SIZE;
}

PC_INLINE uintptr_t pc_thread_pointer(void) {
    uintptr_t pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

/* Those that a call keeps, which is all that unwinding needs. */
PC_INLINE void pc_registers_here(struct pc_registers *out) {
    *out = (struct pc_registers){.known = 1 << 3 | 1 << 6 | 1 << 7 | 0xf << 12};
    __asm__ volatile("mov %%rbx, 8*3(%1); mov %%rbp, 8*6(%1); mov %%rsp, 8*7(%1)\n"
                     "mov %%r12, 8*12(%1); mov %%r13, 8*13(%1); mov %%r14, 8*14(%1)\n"
                     "mov %%r15, 8*15(%1); lea 0(%%rip), %0"
                     : "=a"(out->pc)
                     : "D"(out->value)
                     : "memory");
}

#elif defined(__aarch64__)

#define PC_OWN_ARCH PC_ARCH_AARCH64
#define PC_OWN_SP 31
#define PC_RED_ZONE 0
#define PC_CALL_REGISTERS {PC_OWN_SP, 8, 2}
#define PC_CALL_INSTRUCTION 0xd4000001
#define PC_CALL_SIZE 4

static inline void pc_registers_at_signal(const ucontext_t *context, struct pc_registers *out) {
    for (size_t i = 0; i < PC_OWN_SP; i++)
        out->value[i] = context->uc_mcontext.regs[i];
    out->value[PC_OWN_SP] = context->uc_mcontext.sp;
    out->pc = context->uc_mcontext.pc;
    out->known = UINT32_MAX;
}

static inline uint64_t pc_sp_at_signal(const ucontext_t *context) {
    return context->uc_mcontext.sp;
}

static inline uint64_t pc_pc_at_signal(const ucontext_t *context) {
    return context->uc_mcontext.pc;
}

static inline long pc_call_number_at_signal(const ucontext_t *context) {
    return (long)context->uc_mcontext.regs[8];
}

static inline void pc_return_from_call(ucontext_t *context, long result) {
    context->uc_mcontext.regs[0] = (uint64_t)result;
    context->uc_mcontext.pc += PC_CALL_SIZE;
}

PC_INLINE uintptr_t pc_thread_pointer(void) {
    return (uintptr_t)__builtin_thread_pointer();
}

PC_INLINE void pc_registers_here(struct pc_registers *out) {
    *out = (struct pc_registers){.known = UINT32_MAX << 19};
    __asm__ volatile("stp x19, x20, [%1, 8*19]; stp x21, x22, [%1, 8*21]\n"
                     "stp x23, x24, [%1, 8*23]; stp x25, x26, [%1, 8*25]\n"
                     "stp x27, x28, [%1, 8*27]; stp x29, x30, [%1, 8*29]\n"
                     "mov x9, sp; str x9, [%1, 8*31]; adr %0, ."
                     : "=r"(out->pc)
                     : "r"(out->value)
                     : "x9", "memory");
}

#else
#error "profcore records on x86_64 and aarch64 only"
#endif

static inline uint64_t pc_blocked_at_signal(const ucontext_t *context) {
    uint64_t mask;
    __builtin_memcpy(&mask, &context->uc_sigmask, sizeof mask);
    return mask;
}

/* Identifies a system call: the PC that made it, and in the top 16 bits a hash of registers that
 * the call leaves unchanged. perf's samples hold the same registers, so analysis can match its
 * kernel stacks to ours, and tell a read of one file from a read of another. */
static inline uint64_t pc_call_digest(const struct pc_registers *registers) {
    static const uint8_t digested[] = PC_CALL_REGISTERS;
    uint64_t digest = 0, pc_mask = UINT64_MAX >> 16;
    for (size_t i = 0; i < sizeof digested; i++)
        digest = (digest + registers->value[digested[i]]) * PC_HASH_FACTOR;
    return (digest & ~pc_mask) | (registers->pc & pc_mask);
}
