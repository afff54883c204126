//! The noise of [`Draw::pick`](furcate_core::Draw::pick), in f32.

use cubecl::prelude::*;

use super::values::log_of_one_plus;

/// WGSL has no 64-bit integers.
#[derive(CubeType)]
struct Wide {
    low: u32,
    high: u32,
}

#[cube]
fn times(a: Wide, low: u32, high: u32) -> Wide {
    let inner = (a.low >> 16) * (low & 0xffff) + (((a.low & 0xffff) * (low & 0xffff)) >> 16);
    let outer = (a.low & 0xffff) * (low >> 16) + (inner & 0xffff);
    let carry = (a.low >> 16) * (low >> 16) + (inner >> 16) + (outer >> 16);
    Wide {
        low: a.low * low,
        high: carry + a.low * high + a.high * low,
    }
}

#[cube]
fn folded(z: Wide, #[comptime] shift: u32) -> Wide {
    Wide {
        low: z.low ^ (z.low >> shift) ^ (z.high << comptime!(32 - shift)),
        high: z.high ^ (z.high >> shift),
    }
}

/// Gumbel noise from `furcate_core::random::mix`.
#[cube]
pub(super) fn noise(key_low: u32, key_high: u32, token: u32) -> f32 {
    let step = times(
        Wide {
            low: token + 1,
            high: token >> 31,
        },
        0x7f4a_7c15u32,
        0x9e37_79b9u32,
    );
    let low = key_low + step.low;
    let sum = Wide {
        low,
        high: key_high + step.high + u32::cast_from(low < key_low),
    };
    let first = times(folded(sum, 30u32), 0x1ce4_e5b9u32, 0xbf58_476du32);
    let bits = folded(
        times(folded(first, 27u32), 0x1331_11ebu32, 0x94d0_49bbu32),
        31u32,
    );
    // The largest noise comes from uniform values near one, so those are counted down from it.
    let rest = ((bits.high ^ 0xffff_ffffu32) as f32
        + ((bits.low ^ 0xffff_ffffu32) as f32 + 0.5) / 4_294_967_296.0)
        / 4_294_967_296.0;
    let uniform = (bits.high as f32 + 0.5) / 4_294_967_296.0;
    -f32::ln(-select(
        rest < 0.5,
        log_of_one_plus(-rest),
        f32::ln(uniform),
    ))
}
