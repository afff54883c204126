#include "block.h"

#include <bit>
#include <cstring>

#include "card.h"
#include "fault.h"
#include "fibre.h"
#include "memory.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace stand_in {

unsigned char* shared_memory;

namespace {

// CubeCL aligns no shared array to more than this.
constexpr unsigned SHARED_ALIGNMENT = 128;
constexpr unsigned MAX_WARPS = MAX_THREADS / warpSize;

struct Thread {
    Fibre fibre;
    uint3 index;
    // Where it last waited.
    int line;
};

// The sets of lanes have a bit for each.
struct Warp {
    unsigned live;
    unsigned runnable;
    // The lanes that wait in `instruction`, which is in `line`.
    unsigned arrived;
    WarpInstruction instruction;
    int line;
    WarpOperands operands;
};

struct Block {
    const Kernel* kernel;
    void** arguments;
    Order order;
    unsigned shared_bytes;
    unsigned warp_count;
    unsigned live_threads;
    unsigned running;
    // The threads that wait in the `__syncthreads` of `barrier_line`.
    unsigned at_barrier;
    int barrier_line;
    Fibre host;
    Warp warps[MAX_WARPS];
    Thread threads[MAX_THREADS];
} block;

Warp& running_warp() {
    return block.warps[block.running / warpSize];
}

unsigned running_bit() {
    return 1u << block.running % warpSize;
}

// Switches to the warp's first runnable lane.
void resume(unsigned warp, Fibre* from) {
    unsigned lanes = block.warps[warp].runnable;
    bool forward = block.order == Order::forward;
    unsigned lane = forward ? std::countr_zero(lanes) : std::bit_width(lanes) - 1;
    block.running = warp * warpSize + lane;
    Thread& thread = block.threads[block.running];
    threadIdx = thread.index;
    if (from != &thread.fibre) {
        switch_fibre(from, thread.fibre);
    }
}

[[noreturn]] void report_deadlock() {
    unsigned warp = 0;
    while (block.warps[warp].live == 0) {
        ++warp;
    }
    unsigned thread = warp * warpSize + std::countr_zero(block.warps[warp].live);
    fault("not all threads reach the barrier or shuffle in line %d, where thread %u waits",
          block.threads[thread].line, thread);
}

// Goes on with the first warp that can run, or with the host if all threads have returned.
void resume_first_warp(Fibre* from) {
    for (unsigned step = 0; step < block.warp_count; ++step) {
        unsigned warp = block.order == Order::forward ? step : block.warp_count - 1 - step;
        if (block.warps[warp].runnable != 0) {
            return resume(warp, from);
        }
    }
    if (block.live_threads != 0) {
        report_deadlock();
    }
    switch_fibre(from, block.host);
}

void finish_instruction_if_all_came(Warp& warp) {
    if (warp.arrived != warp.live || warp.arrived == 0) {
        return;
    }
    warp.instruction(warp.operands);
    warp.arrived = 0;
    warp.runnable = warp.live;
}

// Returns whether they did.
bool open_barrier_if_all_came() {
    if (block.at_barrier != block.live_threads) {
        return false;
    }
    block.at_barrier = 0;
    for (unsigned warp = 0; warp < block.warp_count; ++warp) {
        block.warps[warp].runnable = block.warps[warp].live;
    }
    return true;
}

// Goes on with this warp if it can, so the running thread may be the next to run.
void yield() {
    Fibre* from = &block.threads[block.running].fibre;
    if (running_warp().runnable != 0) {
        resume(block.running / warpSize, from);
    } else {
        resume_first_warp(from);
    }
}

void stop_at(int line) {
    block.threads[block.running].line = line;
    running_warp().runnable &= ~running_bit();
}

// The threads that wait leave a barrier in their own order, not behind the one that came last.
void yield_at_barrier() {
    if (open_barrier_if_all_came()) {
        resume_first_warp(&block.threads[block.running].fibre);
    } else {
        yield();
    }
}

void run_thread() {
    block.kernel->run(block.arguments);
    // As on a card, no one waits for a thread that has returned.
    Warp& warp = running_warp();
    warp.live &= ~running_bit();
    warp.runnable &= ~running_bit();
    warp.operands[block.running % warpSize] = nullptr;
    --block.live_threads;
    finish_instruction_if_all_came(warp);
    yield_at_barrier();
}

void poison_shared_memory(unsigned bytes) {
    static unsigned char* const end = map_guarded(card().max_shared_bytes) + card().max_shared_bytes;
    unsigned aligned_bytes = (bytes + SHARED_ALIGNMENT - 1) / SHARED_ALIGNMENT * SHARED_ALIGNMENT;
    shared_memory = end - aligned_bytes;
    std::memset(shared_memory, POISON, aligned_bytes);
}

}  // namespace

void run_block(const Kernel& kernel, void** arguments, unsigned shared_bytes, Order order) {
    unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    block.kernel = &kernel;
    block.arguments = arguments;
    block.order = order;
    block.shared_bytes = shared_bytes;
    block.warp_count = (threads + warpSize - 1) / warpSize;
    block.live_threads = threads;
    poison_shared_memory(shared_bytes);
    std::memset(block.warps, 0, block.warp_count * sizeof(Warp));
    unsigned number = 0;
    for (unsigned z = 0; z < blockDim.z; ++z) {
        for (unsigned y = 0; y < blockDim.y; ++y) {
            for (unsigned x = 0; x < blockDim.x; ++x, ++number) {
                block.threads[number] = {start_fibre(number, run_thread), {x, y, z}, 0};
                block.warps[number / warpSize].live |= 1u << number % warpSize;
                wake(number);
            }
        }
    }
    resume_first_warp(&block.host);
}

unsigned thread_number() {
    return block.running;
}

unsigned shared_bytes() {
    return block.shared_bytes;
}

void sleep_at(int line) {
    stop_at(line);
    yield();
}

void wake(unsigned thread) {
    block.warps[thread / warpSize].runnable |= 1u << thread % warpSize;
}

void let_first_thread_run() {
    resume_first_warp(&block.threads[block.running].fibre);
}

void sync_block(int line) {
    if (block.at_barrier != 0 && block.barrier_line != line) {
        fault("threads wait at different barriers, in lines %d and %d", block.barrier_line, line);
    }
    block.barrier_line = line;
    ++block.at_barrier;
    stop_at(line);
    yield_at_barrier();
}

void run_for_warp(WarpInstruction instruction, void* operands, int line) {
    Warp& warp = running_warp();
    if (warp.arrived != 0 && (warp.line != line || warp.instruction != instruction)) {
        fault("a warp's lanes are in different instructions, in lines %d and %d", warp.line, line);
    }
    warp.instruction = instruction;
    warp.line = line;
    warp.operands[block.running % warpSize] = operands;
    warp.arrived |= running_bit();
    stop_at(line);
    finish_instruction_if_all_came(warp);
    yield();
}

}  // namespace stand_in
