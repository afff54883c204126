// `mma.sync` and wmma. Each sum takes its terms in order and in f32, wherever it lies in the tile.
// A card adds them in a way of its own.

#include <immintrin.h>

#include <cstdint>

#include "block.h"
#include "fault.h"

namespace stand_in {
namespace {

constexpr int SIDE = 16;
constexpr int VECTOR = 8;

template <class Operands>
Operands& operands_of(WarpOperands& lanes, int lane) {
    if (lanes[lane] == nullptr) {
        fault("a tensor-core instruction needs all 32 lanes, and lane %d is missing", lane);
    }
    return *static_cast<Operands*>(lanes[lane]);
}

// Adds a 16 by 16 matrix times a 16 by 8 matrix to `sums`.
void multiply(const float (&a)[SIDE][SIDE], const __m256 (&b)[SIDE], __m256 (&sums)[SIDE]) {
    // Eight chains at a time keep the host's multipliers busy.
    for (int first = 0; first < SIDE; first += VECTOR) {
        __m256 rows[VECTOR];
        __builtin_memcpy(rows, &sums[first], sizeof rows);
        for (int k = 0; k < SIDE; ++k) {
#pragma GCC unroll 8
            for (int row = 0; row < VECTOR; ++row) {
                rows[row] = _mm256_fmadd_ps(_mm256_set1_ps(a[first + row][k]), b[k], rows[row]);
            }
        }
        __builtin_memcpy(&sums[first], rows, sizeof rows);
    }
}

template <Half type>
__m256 widen(const void* halves) {
    __m128i bits = _mm_loadu_si128(static_cast<const __m128i*>(halves));
    if (type == Half::f16) {
        return _mm256_cvtph_ps(bits);
    }
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}

// The layouts are those of "Matrix Fragments for mma.m16n8k16 with floating point type" in the PTX
// manual. A lane is member `lane % 4` of group `lane / 4`, and a register of A or B holds a pair.
template <Half type>
void mma_for_warp(WarpOperands& lanes) {
    uint32_t a_pairs[SIDE][VECTOR];
    uint16_t b_halves[SIDE][VECTOR];
    __m256 sums[SIDE];
    auto sum_pair = [&](int row, int member) { return reinterpret_cast<float*>(&sums[row]) + 2 * member; };
    constexpr size_t PAIR_BYTES = 2 * sizeof(float);
    for (int lane = 0; lane < warpSize; ++lane) {
        auto& registers = operands_of<MmaRegisters>(lanes, lane);
        int group = lane / 4;
        int member = lane % 4;
        a_pairs[group][member] = registers.a[0];
        a_pairs[group + 8][member] = registers.a[1];
        a_pairs[group][member + 4] = registers.a[2];
        a_pairs[group + 8][member + 4] = registers.a[3];
        b_halves[2 * member][group] = registers.b[0];
        b_halves[2 * member + 1][group] = registers.b[0] >> 16;
        b_halves[2 * member + 8][group] = registers.b[1];
        b_halves[2 * member + 9][group] = registers.b[1] >> 16;
        __builtin_memcpy(sum_pair(group, member), &registers.sums[0], PAIR_BYTES);
        __builtin_memcpy(sum_pair(group + 8, member), &registers.sums[2], PAIR_BYTES);
    }

    float a[SIDE][SIDE];
    __m256 b[SIDE];
    for (int row = 0; row < SIDE; ++row) {
        _mm256_storeu_ps(&a[row][0], widen<type>(&a_pairs[row][0]));
        _mm256_storeu_ps(&a[row][VECTOR], widen<type>(&a_pairs[row][VECTOR / 2]));
        b[row] = widen<type>(b_halves[row]);
    }
    multiply(a, b, sums);

    for (int lane = 0; lane < warpSize; ++lane) {
        auto& registers = *static_cast<MmaRegisters*>(lanes[lane]);
        __builtin_memcpy(&registers.sums[0], sum_pair(lane / 4, lane % 4), PAIR_BYTES);
        __builtin_memcpy(&registers.sums[2], sum_pair(lane / 4 + 8, lane % 4), PAIR_BYTES);
    }
}

struct Transfer {
    HalfRow* fragment;
    MatrixInMemory matrix;
};

// All lanes must name the same matrix, and the programming guide demands these alignments.
MatrixInMemory checked_matrix(WarpOperands& lanes) {
    constexpr unsigned START_ALIGNMENT = 32;
    constexpr unsigned STRIDE_ALIGNMENT = 16;
    MatrixInMemory matrix = operands_of<Transfer>(lanes, 0).matrix;
    for (int lane = 1; lane < warpSize; ++lane) {
        const MatrixInMemory& other = operands_of<Transfer>(lanes, lane).matrix;
        if (other.start != matrix.start || other.stride != matrix.stride) {
            fault("lanes 0 and %d give wmma different matrices", lane);
        }
    }
    unsigned stride_bytes = matrix.stride * (matrix.element == Element::f16 ? 2 : 4);
    auto start = reinterpret_cast<uintptr_t>(matrix.start);
    if (start % START_ALIGNMENT != 0 || stride_bytes % STRIDE_ALIGNMENT != 0) {
        fault("a misaligned wmma matrix, at %p with a stride of %u bytes", matrix.start, stride_bytes);
    }
    return matrix;
}

// Lane `2 * row` holds the left half of a row, and the next lane holds the right half.
float& element_of(WarpOperands& lanes, int row, int column) {
    return static_cast<Transfer*>(lanes[2 * row + column / VECTOR])->fragment->x[column % VECTOR];
}

void load_for_warp(WarpOperands& lanes) {
    MatrixInMemory matrix = checked_matrix(lanes);
    float lines[SIDE][SIDE];
    for (int line = 0; line < SIDE; ++line) {
        for (int first = 0; first < SIDE; first += VECTOR) {
            size_t at = size_t(line) * matrix.stride + first;
            __m256 values = matrix.element == Element::f16
                                ? widen<Half::f16>(static_cast<const uint16_t*>(matrix.start) + at)
                                : _mm256_loadu_ps(static_cast<const float*>(matrix.start) + at);
            _mm256_storeu_ps(&lines[line][first], values);
        }
    }
    for (int row = 0; row < SIDE; ++row) {
        for (int first = 0; first < SIDE; first += VECTOR) {
            float* half_row = &element_of(lanes, row, first);
            for (int index = 0; index < VECTOR; ++index) {
                int column = first + index;
                half_row[index] = matrix.column_major ? lines[column][row] : lines[row][column];
            }
        }
    }
}

void store_for_warp(WarpOperands& lanes) {
    MatrixInMemory matrix = checked_matrix(lanes);
    auto* start = static_cast<float*>(const_cast<void*>(matrix.start));
    size_t row_step = matrix.column_major ? 1 : matrix.stride;
    size_t column_step = matrix.column_major ? matrix.stride : 1;
    for (int row = 0; row < SIDE; ++row) {
        for (int column = 0; column < SIDE; ++column) {
            start[row * row_step + column * column_step] = element_of(lanes, row, column);
        }
    }
}

struct Product {
    HalfRow* d;
    const HalfRow* a;
    const HalfRow* b;
    const HalfRow* c;
};

void multiply_for_warp(WarpOperands& lanes) {
    float a[SIDE][SIDE];
    __m256 b[2][SIDE];
    __m256 sums[2][SIDE];
    for (int lane = 0; lane < warpSize; ++lane) {
        auto& product = operands_of<Product>(lanes, lane);
        int row = lane / 2;
        int half = lane % 2;
        _mm256_storeu_ps(&a[row][half * VECTOR], _mm256_loadu_ps(product.a->x));
        b[half][row] = _mm256_loadu_ps(product.b->x);
        sums[half][row] = _mm256_loadu_ps(product.c->x);
    }
    multiply(a, b[0], sums[0]);
    multiply(a, b[1], sums[1]);
    for (int lane = 0; lane < warpSize; ++lane) {
        _mm256_storeu_ps(static_cast<Product*>(lanes[lane])->d->x, sums[lane % 2][lane / 2]);
    }
}

}  // namespace

void mma_m16n8k16(Half type, MmaRegisters& registers, int line) {
    auto instruction = type == Half::f16 ? mma_for_warp<Half::f16> : mma_for_warp<Half::bf16>;
    run_for_warp(instruction, &registers, line);
}

void wmma_load(HalfRow& fragment, MatrixInMemory matrix, int line) {
    Transfer transfer = {&fragment, matrix};
    run_for_warp(load_for_warp, &transfer, line);
}

void wmma_store(const HalfRow& fragment, MatrixInMemory matrix, int line) {
    Transfer transfer = {const_cast<HalfRow*>(&fragment), matrix};
    run_for_warp(store_for_warp, &transfer, line);
}

void wmma_multiply(HalfRow& d, const HalfRow& a, const HalfRow& b, const HalfRow& c, int line) {
    Product product = {&d, &a, &b, &c};
    run_for_warp(multiply_for_warp, &product, line);
}

}  // namespace stand_in
