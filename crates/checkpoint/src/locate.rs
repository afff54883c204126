//! Turns the name of a model into a path on this machine, with a download if that is needed.

use std::path::{Path, PathBuf};

use furcate_core::{Error, ErrorKind, Result};

use crate::files;
#[cfg(feature = "hub")]
use crate::hub::{Repository, cached_models, find_cached, remove_cached};
use crate::location::{Addon, CachedModel, Checks, Located, Progress};

/// The models in the hub's cache.
pub fn cached() -> Result<Vec<CachedModel>> {
    #[cfg(feature = "hub")]
    return cached_models();
    #[cfg(not(feature = "hub"))]
    Ok(Vec::new())
}

/// The whole name of a downloaded model that was named without its owner. Any other name stays.
pub fn full_name(model: &str) -> Result<String> {
    #[cfg(feature = "hub")]
    if !crate::hub::NameParts::of(model).id.contains(['/', '\\'])
        && !Path::new(model).exists()
        && cached_models().is_ok()
        && let Some(cached) = find_cached(model)?
    {
        return Ok(cached.name);
    }
    Ok(model.to_owned())
}

/// Deletes a model from the hub's cache, and returns what it was.
pub fn remove(name: &str) -> Result<CachedModel> {
    #[cfg(feature = "hub")]
    if let Some(model) = find_cached(name)? {
        remove_cached(&model)?;
        return Ok(model);
    }
    let message = format!("{name} is not among the downloaded models");
    Err(Error::new(ErrorKind::Checkpoint, message))
}

/// Downloads an add-on if `path` is a Hugging Face id. Any other path is returned as it is.
#[cfg_attr(not(feature = "hub"), allow(unused_variables))]
pub fn locate_addon(path: &Path, addon: Addon, progress: Progress) -> Result<PathBuf> {
    #[cfg(feature = "hub")]
    if !path.exists()
        && let Some(name) = path.to_str()
        && let Some(repository) = Repository::parse(name)
        && !is_mistyped_path(name)
    {
        return match addon {
            Addon::Adapter => repository.fetch_adapter(progress),
            Addon::MtpHead => repository.fetch_mtp_head(progress),
        };
    }
    Ok(path.to_owned())
}

/// Whether a name that could be `owner/name` is more likely a local path that does not exist.
#[cfg(feature = "hub")]
fn is_mistyped_path(name: &str) -> bool {
    let has_hub_syntax = name.contains([':', '@']);
    let is_in_local_folder = Path::new(name).parent().is_some_and(Path::is_dir);
    !has_hub_syntax && (name.ends_with(".safetensors") || is_in_local_folder)
}

/// Finds a folder or a GGUF file, or downloads a Hugging Face id.
#[cfg_attr(not(feature = "hub"), allow(unused_variables))]
pub fn locate(model: &str, checks: &Checks, progress: Progress) -> Result<Located> {
    let path = Path::new(model);
    let is_gguf_file = path.is_file() && (files::is_gguf(model) || files::starts_as_gguf(path));
    if path.is_dir() || is_gguf_file {
        return Ok(Located {
            path: path.to_owned(),
            revision: None,
        });
    }
    if path.is_file() {
        return Err(files::damaged(
            path,
            "this is a file, and not GGUF; name the folder that holds config.json, or a GGUF file",
        ));
    }
    if files::is_gguf(model) && !model.contains(':') {
        return Err(files::damaged(
            path,
            "there is no such file; for one on Hugging Face, write owner/name:file.gguf",
        ));
    }
    #[cfg(feature = "hub")]
    if let Some(repository) = Repository::parse(model) {
        return repository.fetch_model(checks, progress);
    }
    let hint = if cfg!(feature = "hub") {
        "such as Qwen/Qwen3-0.6B"
    } else {
        "with the `hub` feature"
    };
    let cause = format!(
        "there is no such folder or downloaded model; name a folder, random:SHAPE, or a Hugging Face id {hint}"
    );
    Err(files::damaged(path, cause))
}
