//! `bench mtp`: generation with and without speculation, and what verifying costs.

mod costs;
mod options;
mod run;
mod variants;

pub use self::options::MtpOptions;
pub use self::run::mtp;
