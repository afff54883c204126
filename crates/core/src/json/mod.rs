//! Reads JSON requests so that nothing is lost: a repeated key is an error, numbers keep their
//! digits, objects keep their order, and each error names its field. `serde_json` parses, but its
//! `Value` does neither of the first two.

mod members;
mod parse;
mod serde_impls;
#[cfg(test)]
mod tests;
mod value;

pub use parse::{MAX_BYTES, too_large};
#[doc(hidden)]
pub use serde_impls::deserialize_with;
pub use value::Json;
