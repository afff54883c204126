//! The two forms of GELU, and the constants with which every device computes them.

/// Which function stands for the normal distribution in `x * Φ(x)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gelu {
    /// The error function itself.
    Erf,
    /// The usual approximation by `tanh`.
    Tanh,
}

/// The tanh form is `x * sigmoid(x * (TANH_LINEAR + TANH_CUBIC * x²))`. This is `2 * sqrt(2 / π)`.
pub(crate) const TANH_LINEAR: f32 = 1.595_769_2;
pub(crate) const TANH_CUBIC: f32 = TANH_LINEAR * 0.044_715;

/// By Abramowitz and Stegun's formula 7.1.26, the normal distribution's tail beyond `|x|` is
/// `t * polynomial(t) * exp(-x² / 2)`, within 1e-7. There `t = 1 / (1 + TAIL_SLOPE * |x|)`.
pub(crate) const TAIL_SLOPE: f32 = 0.231_641_9;
/// That polynomial, from the highest power down.
pub(crate) const TAIL_POLYNOMIAL: [f32; 5] = [
    0.530_702_7,
    -0.726_576,
    0.710_706_9,
    -0.142_248_37,
    0.127_414_8,
];
