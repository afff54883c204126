// Runs the threads of one block, as fibres. A warp runs as far as it can before the next one starts,
// and so does a lane within its warp. That is the schedule most likely to show a missing barrier.
#pragma once

#include <cstddef>

#include "../device/interface.h"

namespace stand_in {

enum class Order { forward, reverse };

// The block is the one that `blockIdx` and `blockDim` describe.
void run_block(const Kernel& kernel, void** arguments, unsigned shared_bytes, Order order);

// The running thread's number in its block.
unsigned thread_number();
unsigned shared_bytes();

// Lets other threads run, until one of them calls `wake` with this thread's number.
void sleep_at(int line);
void wake(unsigned thread);
// Lets the threads that were woken run in their own order, and not behind the running one.
void let_first_thread_run();

// Each lane's operands in an instruction of the whole warp. A lane that has returned has none.
using WarpOperands = void* [warpSize];
using WarpInstruction = void (*)(WarpOperands& operands);

// Waits for all lanes that have not returned. The last to come runs `instruction` for them all.
void run_for_warp(WarpInstruction instruction, void* operands, int line);

}  // namespace stand_in
