// Runs all blocks of a launch, in the order that `CUDA_STAND_IN_ORDER` names.
#pragma once

#include "../device/interface.h"

namespace stand_in {

struct Launch {
    const Kernel& kernel;
    const char* source_file;
    uint3 grid;
    uint3 block;
    unsigned shared_bytes;
    const unsigned* shared_offsets;
    void** arguments;
};

void run(const Launch& launch);

}  // namespace stand_in
