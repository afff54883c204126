//! The groups of flags that several commands share. Each fills a library's settings.

mod files;
mod generation;
mod model;
pub mod parsers;
mod prompts;
pub mod questions;
mod speculation;

pub use self::files::{InputArgs, OutputArgs, TableArgs};
pub use self::generation::{GenerationArgs, SamplingFlag};
pub use self::model::{InstructionSetArg, ModelArgs};
pub use self::prompts::PromptArgs;
pub use self::questions::LabelArgs;
pub use self::speculation::{DrafterArgs, SpeculationArgs};
