//! Flat settings, for programs that take them from a command line, from keywords or from a file.
//!
//! Each struct deserializes with serde, and its fields have the names that furcate's users know.
//! It then gives the nested options that the engine takes.

#[doc(hidden)]
pub mod fields;
mod generation;
mod model;
mod remedies;
mod speculation;

pub use self::generation::{GenerationSettings, SamplingSource};
pub use self::model::ModelSettings;
pub use self::remedies::{explain, setting_name};
pub use self::speculation::SpeculationSettings;
