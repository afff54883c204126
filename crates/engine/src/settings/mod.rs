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
#[doc(hidden)]
pub use self::model::ModelSettings;
#[doc(hidden)]
pub use self::remedies::{explain, setting_name};
#[doc(hidden)]
pub use self::speculation::SpeculationSettings;
