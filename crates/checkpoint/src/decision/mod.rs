//! What makes a checkpoint a decision model: transformers' files, or llama.cpp's metadata.

mod folder;
mod gguf;

use std::path::PathBuf;

use furcate_core::decision::Format;

pub use self::folder::read_folder;
pub(crate) use self::folder::{SETTINGS, companions};
pub use self::gguf::read_gguf;

const TYPES: [&str; 3] = ["noul", "choice", "score"];

/// A decision model's settings. The format's head, if it has one, has no weights yet.
pub struct Decision {
    /// Its prompts, and how its answers are read.
    pub format: Format,
    /// The file of the head, if that is not among the model's own tensors.
    pub head_file: Option<PathBuf>,
    /// The folder of an adapter that belongs to the model.
    pub adapter: Option<PathBuf>,
}

/// What the names of a head's tensors start with.
pub const HEAD: &str = "proj.";
