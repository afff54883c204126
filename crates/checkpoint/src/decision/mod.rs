//! Reads what makes a checkpoint a decision model: transformers' files, or llama.cpp's metadata.

mod folder;
mod gguf;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use furcate_decide::format::{Format, Head};

pub use self::folder::read_folder;
pub(crate) use self::folder::{SETTINGS_FILES, companion_files};
pub use self::gguf::read_gguf;

/// What the names of a decision head's tensors start with.
pub const HEAD_PREFIX: &str = "proj.";

/// The types of question that decision models are trained on.
const QUESTION_TYPES: [&str; 3] = ["noul", "choice", "score"];

/// A decision model's settings. The format's head, if it has one, has no weights yet.
pub struct Decision {
    /// Its prompts, and how its answers are read.
    pub format: Format,
    /// The file of the head, if that is not among the model's own tensors.
    pub head_file: Option<PathBuf>,
    /// The folder of an adapter that belongs to the model.
    pub adapter: Option<PathBuf>,
}

/// The same setting for every type of question.
fn for_every_type<T: Clone>(value: &T) -> BTreeMap<String, T> {
    BTreeMap::from(QUESTION_TYPES.map(|kind| (kind.to_owned(), value.clone())))
}
