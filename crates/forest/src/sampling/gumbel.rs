//! Gumbel noise from random bits.

const MANTISSA_BITS: u32 = 52;

/// A sample of the standard Gumbel distribution.
pub(super) fn gumbel(bits: u64) -> f64 {
    let mantissa = bits >> (u64::BITS - MANTISSA_BITS);
    // Adding a half keeps it above 0 and below 1, where both logarithms are finite.
    let uniform = (mantissa as f64 + 0.5) / (1u64 << MANTISSA_BITS) as f64;
    -(-uniform.ln()).ln()
}

/// An upper bound on [`gumbel`] that needs no logarithm.
pub(super) fn gumbel_upper_bound(bits: u64) -> f64 {
    f64::from(bits.leading_ones() + 1) * std::f64::consts::LN_2
}
