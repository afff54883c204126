// Stacks that take turns on one thread. `swapcontext` would make a system call at every turn.
#pragma once

namespace stand_in {

// A fibre that is not running is its stack pointer.
using Fibre = void*;

// Readies the stack of this number to call `entry`, which must never return.
Fibre start_fibre(unsigned number, void (*entry)());

// Stores the running fibre in `from`, and goes on with `to`.
extern "C" [[gnu::visibility("hidden")]] void switch_fibre(Fibre* from, Fibre to);

}  // namespace stand_in
