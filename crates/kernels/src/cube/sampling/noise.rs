//! The Gumbel noise of the host's `Draw::pick`, in f32. Its random bits come from SplitMix64.

use cubecl::prelude::*;

use crate::cube::math::ln_1p;

// SplitMix64's increment and its two multipliers, in halves.
const GAMMA_LOW: u32 = 0x7f4a_7c15;
const GAMMA_HIGH: u32 = 0x9e37_79b9;
const FIRST_MULTIPLIER_LOW: u32 = 0x1ce4_e5b9;
const FIRST_MULTIPLIER_HIGH: u32 = 0xbf58_476d;
const SECOND_MULTIPLIER_LOW: u32 = 0x1331_11eb;
const SECOND_MULTIPLIER_HIGH: u32 = 0x94d0_49bb;

const TWO_TO_32: f32 = 4_294_967_296.0;

/// WGSL has no 64-bit integers.
#[derive(CubeType)]
struct U64 {
    low: u32,
    high: u32,
}

/// Multiplies `a` by the number with the halves `low` and `high`, modulo 2^64.
#[cube]
fn wrapping_mul(a: U64, low: u32, high: u32) -> U64 {
    // The top half of `a.low * low` is put together from products of 16 bits.
    let inner = (a.low >> 16) * (low & 0xffff) + (((a.low & 0xffff) * (low & 0xffff)) >> 16);
    let outer = (a.low & 0xffff) * (low >> 16) + (inner & 0xffff);
    let carry = (a.low >> 16) * (low >> 16) + (inner >> 16) + (outer >> 16);
    U64 {
        low: a.low * low,
        high: carry + a.low * high + a.high * low,
    }
}

/// `z ^ (z >> shift)`, for a shift below 32.
#[cube]
fn xor_shift(z: U64, #[comptime] shift: u32) -> U64 {
    U64 {
        low: z.low ^ (z.low >> shift) ^ (z.high << comptime!(32 - shift)),
        high: z.high ^ (z.high >> shift),
    }
}

/// Output number `index` of the generator whose seed is the key.
#[cube]
fn split_mix(key_low: u32, key_high: u32, index: u32) -> U64 {
    let steps = U64 {
        low: index + 1,
        high: index >> 31,
    };
    let offset = wrapping_mul(steps, GAMMA_LOW, GAMMA_HIGH);
    let low = key_low + offset.low;
    let state = U64 {
        low,
        high: key_high + offset.high + u32::cast_from(low < key_low),
    };
    let first = wrapping_mul(
        xor_shift(state, 30u32),
        FIRST_MULTIPLIER_LOW,
        FIRST_MULTIPLIER_HIGH,
    );
    let second = wrapping_mul(
        xor_shift(first, 27u32),
        SECOND_MULTIPLIER_LOW,
        SECOND_MULTIPLIER_HIGH,
    );
    xor_shift(second, 31u32)
}

/// `-ln(-ln(u))`, for a uniform `u` that depends only on the key and the token.
#[cube]
pub(super) fn gumbel_noise(key_low: u32, key_high: u32, token: u32) -> f32 {
    let bits = split_mix(key_low, key_high, token);
    // The largest noise comes from a `u` near one, where f32 is coarse. So that uses `1 - u`.
    let complement_high = (bits.high ^ 0xffff_ffffu32) as f32;
    let complement_low = (bits.low ^ 0xffff_ffffu32) as f32;
    let complement = (complement_high + (complement_low + 0.5) / TWO_TO_32) / TWO_TO_32;
    let uniform = (bits.high as f32 + 0.5) / TWO_TO_32;
    let ln_uniform = select(complement < 0.5, ln_1p(-complement), f32::ln(uniform));
    -f32::ln(-ln_uniform)
}
