use furcate_core::Error;

use crate::{Checkpoint, Device, LoadOptions};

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
pub fn cached_models() -> furcate_core::Result<Vec<CachedModel>> {
    let mut options = LoadOptions::default();
    options.device = Device::Cpu;
    let models = furcate_checkpoint::cached()?.into_iter().map(|cached| {
        let path = cached.path.to_string_lossy();
        let folder = if cached.path.is_dir() {
            &cached.path
        } else {
            cached.path.parent().unwrap_or(&cached.path)
        };
        let refusal = Checkpoint::open(&path, &options).err().map(|error| {
            let message = error.to_string().replace(&*folder.to_string_lossy(), "");
            Error::new(
                error.kind(),
                message.trim_start_matches([':', ' ', '/', '\\']),
            )
        });
        CachedModel {
            name: cached.name,
            bytes: cached.bytes,
            refusal,
        }
    });
    Ok(models.collect())
}
