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

/// Finds a folder or a file, or fetches a Hugging Face id. `check_config` gets a download's folder
/// before its weights are fetched, and `progress` a file's name, its bytes so far and its size.
pub fn locate(
    model: &str,
    check_config: &dyn Fn(&Path) -> Result<()>,
    progress: &dyn Fn(&str, u64, u64),
) -> Result<Located> {
    let path = Path::new(model);
    if path.is_dir() || (path.is_file() && files::is_gguf(model)) {
        return Ok(Located { path: path.to_owned(), revision: None });
    } else if path.is_file() {
        return Err(files::damaged(
            path,
            "this is a file; name the folder that holds config.json, or a .gguf file",
        ));
    } else if files::is_gguf(model) && !model.contains(':') {
        return Err(files::damaged(
            path,
            "there is no such file; for one on Hugging Face, write owner/name:file.gguf",
        ));
    }
    #[cfg(feature = "hub")]
    if let Some(repository) = crate::hub::Repository::parse(model) {
        let (path, commit) = repository.fetch(check_config, progress)?;
        return Ok(Located { path, revision: Some(commit) });
    }
    let _ = (check_config, progress);
    let hub =
        if cfg!(feature = "hub") { "such as Qwen/Qwen3-0.6B" } else { "with the `hub` feature" };
    let cause =
        format!("there is no such folder; name a folder, random:SHAPE, or a Hugging Face id {hub}");
    Err(files::damaged(path, cause))
}
