// Tensor cores: wmma, and the inline PTX of `mma.sync`.
#pragma once

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major {
    static constexpr bool column_major = false;
};
struct col_major {
    static constexpr bool column_major = true;
};
enum layout_t { mem_row_major, mem_col_major };

// Only 16x16x16 is defined, with f16 operands and f32 sums.
template <class Use, int M, int N, int K, class Element, class Layout = void>
struct fragment;
template <class Layout>
struct fragment<matrix_a, 16, 16, 16, __half, Layout> : stand_in::HalfRow {};
template <class Layout>
struct fragment<matrix_b, 16, 16, 16, __half, Layout> : stand_in::HalfRow {};
template <>
struct fragment<accumulator, 16, 16, 16, float> : stand_in::HalfRow {};

template <class Use, class Layout>
using Operand = fragment<Use, 16, 16, 16, __half, Layout>;
using Sums = fragment<accumulator, 16, 16, 16, float>;

inline void fill_fragment(stand_in::HalfRow& part, float value) {
    for (float& element : part.x) {
        element = value;
    }
}

template <class Use, class Layout>
STAND_IN_INLINE void load_matrix_sync(Operand<Use, Layout>& part, const __half* start,
                                      unsigned stride, int line = __builtin_LINE()) {
    stand_in::wmma_load(part, {start, stride, stand_in::Element::f16, Layout::column_major}, line);
}

STAND_IN_INLINE void load_matrix_sync(Sums& part, const float* start, unsigned stride,
                                      layout_t layout, int line = __builtin_LINE()) {
    bool column_major = layout == mem_col_major;
    stand_in::wmma_load(part, {start, stride, stand_in::Element::f32, column_major}, line);
}

STAND_IN_INLINE void store_matrix_sync(float* start, const Sums& part, unsigned stride,
                                       layout_t layout, int line = __builtin_LINE()) {
    bool column_major = layout == mem_col_major;
    stand_in::wmma_store(part, {start, stride, stand_in::Element::f32, column_major}, line);
}

template <class LayoutA, class LayoutB>
STAND_IN_INLINE void mma_sync(Sums& d, const Operand<matrix_a, LayoutA>& a,
                              const Operand<matrix_b, LayoutB>& b, const Sums& c,
                              int line = __builtin_LINE()) {
    stand_in::wmma_multiply(d, a, b, c, line);
}

}  // namespace nvcuda::wmma

// Inline PTX becomes a call of the function here that is named after its instruction.
namespace stand_in::ptx {

// It is not inlined, because an unrolled kernel has hundreds of them to compile.
template <Half type>
[[gnu::noinline]] void mma(float& d0, float& d1, float& d2, float& d3,
                           unsigned a0, unsigned a1, unsigned a2, unsigned a3,
                           unsigned b0, unsigned b1,
                           float c0, float c1, float c2, float c3, int line) {
    MmaRegisters registers = {{a0, a1, a2, a3}, {b0, b1}, {c0, c1, c2, c3}};
    mma_m16n8k16(type, registers, line);
    d0 = registers.sums[0];
    d1 = registers.sums[1];
    d2 = registers.sums[2];
    d3 = registers.sums[3];
}

#define mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32 mma<stand_in::Half::f16>
#define mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32 mma<stand_in::Half::bf16>

}  // namespace stand_in::ptx
