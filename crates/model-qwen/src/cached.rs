//! Lists the models that are already downloaded, and says which of them furcate can run.

use std::path::Path;

use furcate_core::{Error, Result};

use crate::checkpoint::Checkpoint;
use crate::device::Device;
use crate::options::LoadOptions;

/// A model in the cache that furcate shares with Python's `huggingface_hub`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CachedModel {
    /// What [`Checkpoint::open`] takes for it.
    pub name: String,
    /// The size of its files.
    pub bytes: u64,
    /// Why furcate does not run it, if it does not.
    pub refusal: Option<Error>,
}

/// Every cached model, in the order of their names. Only their settings and headers are read.
pub fn cached_models() -> Result<Vec<CachedModel>> {
    let mut options = LoadOptions::default();
    options.device = Device::Cpu;
    let mut models = Vec::new();
    for cached in furcate_checkpoint::cached()? {
        let error = Checkpoint::open(&cached.path.to_string_lossy(), &options).err();
        models.push(CachedModel {
            name: cached.name,
            bytes: cached.bytes,
            refusal: error.map(|error| without_folder(&error, &cached.path)),
        });
    }
    Ok(models)
}

/// The names alone, which is quick.
#[doc(hidden)]
pub fn cached_model_names() -> Result<Vec<String>> {
    let models = furcate_checkpoint::cached()?.into_iter();
    Ok(models.map(|model| model.name).collect())
}

/// Deletes a cached model, also for Python, and returns its whole name and the size of its files.
/// `name` may be short, but must fit only one.
pub fn remove_cached_model(name: &str) -> Result<(String, u64)> {
    furcate_checkpoint::remove(name).map(|model| (model.name, model.bytes))
}

/// Takes the model's folder out of a message. A path in the cache is long, and the list already
/// names the model.
fn without_folder(error: &Error, model_path: &Path) -> Error {
    let folder = if model_path.is_dir() {
        model_path
    } else {
        model_path.parent().unwrap_or(model_path)
    };
    let message = error.to_string().replace(&*folder.to_string_lossy(), "");
    Error::new(
        error.kind(),
        message.trim_start_matches([':', ' ', '/', '\\']),
    )
}
