use std::path::{Path, PathBuf};

use furcate_core::Result;

use crate::files;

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
pub struct Cached {
    /// What fetches it.
    pub name: String,
    /// Its folder, or its GGUF file.
    pub path: PathBuf,
    /// The size of its files.
    pub bytes: u64,
}

/// Gets a file's name, its bytes so far and its size.
pub type Progress<'a> = &'a dyn Fn(&str, u64, u64);

/// What may refuse a model before its weights are fetched.
pub struct Checks<'a> {
    /// Gets a folder that has the config.
    pub config: &'a dyn Fn(&Path) -> Result<()>,
    /// Gets a folder or a GGUF file whose weights are all zero.
    pub headers: &'a dyn Fn(&Path) -> Result<()>,
}

/// What is loaded beside a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// A LoRA adapter's folder.
    Adapter,
    /// An MTP head's file.
    Head,
}

/// What the hub's cache holds.
pub fn cached() -> Result<Vec<Cached>> {
    #[cfg(feature = "hub")]
    return crate::hub::cached();
    #[cfg(not(feature = "hub"))]
    Ok(Vec::new())
}

/// Fetches a part if `path` is a Hugging Face id, and does not look like a mistyped path.
pub fn locate_part(path: &Path, part: Part, progress: Progress) -> Result<PathBuf> {
    #[cfg(feature = "hub")]
    if let Some(name) = path.to_str().filter(|_| !path.exists())
        && let Some(repository) = crate::hub::Repository::parse(name)
        && (name.contains([':', '@'])
            || !(name.ends_with(".safetensors") || path.parent().is_some_and(Path::is_dir)))
    {
        return repository.part(part, progress);
    }
    let _ = (part, progress);
    Ok(path.to_owned())
}

/// Finds a folder or a file, or fetches a Hugging Face id.
pub fn locate(model: &str, checks: &Checks, progress: Progress) -> Result<Located> {
    let path = Path::new(model);
    if path.is_dir() || (path.is_file() && (files::is_gguf(model) || files::starts_as_gguf(path))) {
        return Ok(Located {
            path: path.to_owned(),
            revision: None,
        });
    } else if path.is_file() {
        return Err(files::damaged(
            path,
            "this is a file, and not GGUF; name the folder that holds config.json, or a GGUF file",
        ));
    } else if files::is_gguf(model) && !model.contains(':') {
        return Err(files::damaged(
            path,
            "there is no such file; for one on Hugging Face, write owner/name:file.gguf",
        ));
    }
    #[cfg(feature = "hub")]
    if let Some(repository) = crate::hub::Repository::parse(model) {
        return repository.model(checks, progress);
    }
    let _ = (checks, progress);
    let hub = if cfg!(feature = "hub") {
        "such as Qwen/Qwen3-0.6B"
    } else {
        "with the `hub` feature"
    };
    let cause =
        format!("there is no such folder; name a folder, random:SHAPE, or a Hugging Face id {hub}");
    Err(files::damaged(path, cause))
}
