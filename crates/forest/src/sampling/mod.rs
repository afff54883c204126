//! Picks the next token, so that the pick does not depend on the batch or on speculation.

mod draw;
mod gumbel;
mod pick;
mod rank;
mod sampler;
mod settings;
#[cfg(test)]
mod tests;

pub use draw::Draw;
pub use sampler::Sampler;
pub use settings::Sampling;
