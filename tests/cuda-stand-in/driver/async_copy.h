// `cuda::barrier` and `cp.async`. A copy poisons its target at once, and lands as late as a card
// may let it: when the phase of the barrier that it was committed to completes.
#pragma once

#include <span>

#include "../device/interface.h"

namespace stand_in {

// Forgets the last block's barriers and copies. A copy must read from one of `bindings`.
void reset_async_copies(std::span<const Binding> bindings);

}  // namespace stand_in
