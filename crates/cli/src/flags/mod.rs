//! The groups of flags that several commands share. Each fills a library's settings.

mod files;
mod generation;
mod lineup;
mod model;
pub mod parsers;
mod prompts;
pub mod questions;
mod speculation;

pub use self::files::{ColumnArgs, InputArgs, OutputArgs, TableArgs, open_images};
pub use self::generation::{GenerationArgs, SamplingFlag};
pub use self::lineup::LineupArgs;
pub use self::model::{InstructionSetArg, LoadArgs, ModelArgs, REMOTE_STAGES, warn_if_random};
pub use self::prompts::PromptArgs;
pub use self::prompts::WordingArgs;
pub use self::questions::LabelArgs;
pub use self::speculation::{DrafterArgs, SpeculationArgs};
