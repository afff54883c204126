// The CUDA language, as far as CubeCL's generated source uses it. Every kernel starts with this.
#pragma once

#include "interface.h"

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __align__(bytes) alignas(bytes)
#define STAND_IN_INLINE [[gnu::always_inline]] inline

typedef unsigned long size_t;

namespace stand_in {

STAND_IN_INLINE unsigned long in_bounds(const char* array, unsigned long length,
                                        unsigned long index, int line = __builtin_LINE()) {
    if (index >= length) {
        out_of_bounds(array, index, length, line);
    }
    return index;
}

}  // namespace stand_in

STAND_IN_INLINE uint3 make_uint3(unsigned x, unsigned y, unsigned z) {
    return {x, y, z};
}

#include "async_copy.h"
#include "half.h"
#include "math.h"
#include "matrices.h"
#include "warp.h"
