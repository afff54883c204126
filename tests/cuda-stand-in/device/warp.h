// Barriers, shuffles and votes.
#pragma once

STAND_IN_INLINE void __syncthreads(int line = __builtin_LINE()) {
    stand_in::sync_block(line);
}

STAND_IN_INLINE void __syncwarp(unsigned mask = ~0u, int line = __builtin_LINE()) {
    stand_in::sync_warp(mask, line);
}

STAND_IN_INLINE void __threadfence() {}

namespace stand_in {

STAND_IN_INLINE unsigned lane() {
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    return thread % warpSize;
}

}  // namespace stand_in

template <class T>
STAND_IN_INLINE T __shfl_sync(unsigned mask, T value, unsigned source,
                              int line = __builtin_LINE()) {
    static_assert(sizeof(T) <= sizeof(unsigned), "the stand-in shuffles at most 32 bits");
    unsigned word = 0;
    __builtin_memcpy(&word, &value, sizeof(T));
    word = stand_in::shuffle(mask, word, source % warpSize, line);
    __builtin_memcpy(&value, &word, sizeof(T));
    return value;
}

template <class T>
STAND_IN_INLINE T __shfl_xor_sync(unsigned mask, T value, unsigned flipped,
                                  int line = __builtin_LINE()) {
    return __shfl_sync(mask, value, stand_in::lane() ^ flipped, line);
}

template <class T>
STAND_IN_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned distance,
                                 int line = __builtin_LINE()) {
    unsigned lane = stand_in::lane();
    return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane, line);
}

template <class T>
STAND_IN_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned distance,
                                   int line = __builtin_LINE()) {
    unsigned lane = stand_in::lane();
    return __shfl_sync(mask, value, lane + distance < warpSize ? lane + distance : lane, line);
}

STAND_IN_INLINE unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
    return stand_in::ballot(mask, vote, line);
}

STAND_IN_INLINE bool __any_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
    return stand_in::ballot(mask, vote, line) != 0;
}

STAND_IN_INLINE bool __all_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
    return stand_in::ballot(mask, !vote, line) == 0;
}
