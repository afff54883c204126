//! The types that the search on this machine and the download from the hub have in common.

use std::path::{Path, PathBuf};

use furcate_core::Result;

/// A checkpoint on this machine.
#[derive(Clone, Debug)]
pub struct Located {
    /// Its folder, or its GGUF file.
    pub path: PathBuf,
    /// Its commit, if it came from the hub.
    pub revision: Option<String>,
}

/// A model in the hub's cache.
#[derive(Clone, Debug)]
pub struct CachedModel {
    /// The name that loads it, such as `owner/name@revision:file.gguf`.
    pub name: String,
    /// Its folder, or its GGUF file.
    pub path: PathBuf,
    /// The size of its files.
    pub bytes: u64,
}

/// Is called during a download with the file's name, the bytes so far, and the file's size.
pub type Progress<'a> = &'a dyn Fn(&str, u64, u64);

/// Checks that can refuse a model before its weights are downloaded.
pub struct Checks<'a> {
    /// Is given a folder that has the config.
    pub config: &'a dyn Fn(&Path) -> Result<()>,
    /// Is given a folder or a GGUF file with the real headers, and zeros for the weights.
    pub headers: &'a dyn Fn(&Path) -> Result<()>,
}

/// Something that is loaded beside a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addon {
    /// A LoRA adapter's folder.
    Adapter,
    /// An MTP head's file.
    MtpHead,
}
