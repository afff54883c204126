//! Sampling on the device, by the Gumbel-max trick, with the same noise as the host's `Draw::pick`.
//!
//! The two differ only in near ties: the noise here is in f32, and all tokens that tie at the edge
//! of `top_k` or `top_p` stay.
//!
//! The vocabulary is cut into slices, and one workgroup summarises each. A draw without filters
//! then needs only the slices' winners. Any other draw reads the slices that can matter once more,
//! and lists their candidates.

pub(super) mod candidates;
mod noise;
pub(super) mod parameters;
mod scores;
pub(super) mod slices;
