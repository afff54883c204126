#include "fibre.h"

#include "card.h"
#include "memory.h"

// Only the registers that x86-64's calling convention preserves need to be saved.
asm(R"(
    .pushsection .text
    .globl switch_fibre
    .hidden switch_fibre
switch_fibre:
    push %rbp
    push %rbx
    push %r12
    push %r13
    push %r14
    push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15
    pop %r14
    pop %r13
    pop %r12
    pop %rbx
    pop %rbp
    ret
    .popsection
)");

namespace stand_in {

Fibre start_fibre(unsigned number, void (*entry)()) {
    // An odd number of pages keeps the stacks from competing for the same sets of the TLB.
    constexpr size_t STACK_BYTES = 129 * 4096;
    // This does the same for the cache.
    constexpr size_t STAGGER_BYTES = 7 * 64;
    constexpr unsigned STAGGER_PERIOD = 64;
    constexpr int SAVED_REGISTERS = 6;

    static unsigned char* stacks[MAX_THREADS];
    if (stacks[number] == nullptr) {
        stacks[number] = map_guarded(STACK_BYTES);
    }
    unsigned char* top = stacks[number] + STACK_BYTES - number % STAGGER_PERIOD * STAGGER_BYTES;
    void** stack = reinterpret_cast<void**>(top);
    // `entry` expects the stack to be aligned as if it had been called.
    *--stack = nullptr;
    *--stack = reinterpret_cast<void*>(entry);
    return stack - SAVED_REGISTERS;
}

}  // namespace stand_in
