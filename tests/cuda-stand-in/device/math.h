// Arithmetic. The host's functions round a little differently from a card's.
#pragma once

#define STAND_IN_FROM_LIBM(name) \
    STAND_IN_INLINE float name(float x) { return __builtin_##name##f(x); }
STAND_IN_FROM_LIBM(ceil)
STAND_IN_FROM_LIBM(cos)
STAND_IN_FROM_LIBM(erf)
STAND_IN_FROM_LIBM(exp)
STAND_IN_FROM_LIBM(floor)
STAND_IN_FROM_LIBM(log)
STAND_IN_FROM_LIBM(log1p)
STAND_IN_FROM_LIBM(rint)
STAND_IN_FROM_LIBM(sin)
STAND_IN_FROM_LIBM(sqrt)
STAND_IN_FROM_LIBM(tanh)
STAND_IN_FROM_LIBM(trunc)

STAND_IN_INLINE float abs(float x) { return __builtin_fabsf(x); }
STAND_IN_INLINE int abs(int x) { return __builtin_abs(x); }
STAND_IN_INLINE float rsqrt(float x) { return 1.0f / sqrt(x); }
STAND_IN_INLINE float __expf(float x) { return exp(x); }
STAND_IN_INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
STAND_IN_INLINE bool __isnan(float x) { return x != x; }
STAND_IN_INLINE bool isnan(float x) { return x != x; }
STAND_IN_INLINE bool isinf(float x) { return __builtin_isinf(x); }
extern "C" float powf(float base, float exponent) noexcept;

// As on a card, a NaN loses to any number.
STAND_IN_INLINE float max(float a, float b) { return a > b || b != b ? a : b; }
STAND_IN_INLINE float min(float a, float b) { return a < b || b != b ? a : b; }

template <class A, class B>
STAND_IN_INLINE auto max(A a, B b) {
    return a > b ? a : b;
}

template <class A, class B>
STAND_IN_INLINE auto min(A a, B b) {
    return a < b ? a : b;
}

STAND_IN_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
STAND_IN_INLINE int __ffs(int x) { return __builtin_ffs(x); }
STAND_IN_INLINE int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
STAND_IN_INLINE unsigned __umulhi(unsigned a, unsigned b) { return (0ul + a) * b >> 32; }

// Only one thread runs at a time, so nothing can come between the read and the write.
#define STAND_IN_ATOMIC(name, update)      \
    template <class T>                     \
    STAND_IN_INLINE T name(T* at, T x) {   \
        T old = *at;                       \
        *at = update;                      \
        return old;                        \
    }
STAND_IN_ATOMIC(atomicAdd, old + x)
STAND_IN_ATOMIC(atomicExch, x)
STAND_IN_ATOMIC(atomicMax, max(old, x))
STAND_IN_ATOMIC(atomicMin, min(old, x))
STAND_IN_ATOMIC(atomicOr, old | x)
