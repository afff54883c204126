// The 16-bit floats. Each operation is done in f32, and rounded to the nearest even.
#pragma once

namespace stand_in {

struct F16Format {
    STAND_IN_INLINE static unsigned short round(float x) {
        return __builtin_bit_cast(unsigned short, _Float16(x));
    }

    STAND_IN_INLINE static float widen(unsigned short bits) {
        return __builtin_bit_cast(_Float16, bits);
    }
};

struct Bf16Format {
    STAND_IN_INLINE static unsigned short round(float x) {
        constexpr unsigned short NOT_A_NUMBER = 0x7fff;
        unsigned bits = __builtin_bit_cast(unsigned, x);
        unsigned odd = bits >> 16 & 1;
        return x != x ? NOT_A_NUMBER : (bits + 0x7fff + odd) >> 16;
    }

    STAND_IN_INLINE static float widen(unsigned short bits) {
        return __builtin_bit_cast(float, unsigned(bits) << 16);
    }
};

template <class Format>
struct Float16 {
    unsigned short bits;

    Float16() = default;
    template <class Number>
    STAND_IN_INLINE Float16(Number x) : bits(Format::round(float(x))) {}
    STAND_IN_INLINE operator float() const { return Format::widen(bits); }
};

template <class Format>
struct alignas(4) Float16Pair {
    Float16<Format> x, y;
};

}  // namespace stand_in

using __half = stand_in::Float16<stand_in::F16Format>;
using __half2 = stand_in::Float16Pair<stand_in::F16Format>;
using __nv_bfloat16 = stand_in::Float16<stand_in::Bf16Format>;
using __nv_bfloat162 = stand_in::Float16Pair<stand_in::Bf16Format>;

#define STAND_IN_HALF_OPERATOR(op)                                                   \
    template <class F>                                                               \
    STAND_IN_INLINE stand_in::Float16<F> operator op(stand_in::Float16<F> a,         \
                                                     stand_in::Float16<F> b) {       \
        return float(a) op float(b);                                                 \
    }                                                                                \
    template <class F>                                                               \
    STAND_IN_INLINE stand_in::Float16Pair<F> operator op(stand_in::Float16Pair<F> a, \
                                                         stand_in::Float16Pair<F> b) { \
        return {a.x op b.x, a.y op b.y};                                             \
    }
STAND_IN_HALF_OPERATOR(+)
STAND_IN_HALF_OPERATOR(-)
STAND_IN_HALF_OPERATOR(*)
STAND_IN_HALF_OPERATOR(/)
