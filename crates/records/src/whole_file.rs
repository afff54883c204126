//! Files that are written in one step.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use furcate_core::Result;

use crate::error::{At, bail, io_error, refusal};

/// Refuses a place for [`write_whole`] before the work that fills it.
pub fn check_new_file(path: &Path, inputs: &[PathBuf], overwrite: bool) -> Result<()> {
    let is_output = |input: &PathBuf| same_file::is_same_file(input, path).unwrap_or(false);
    if inputs.iter().any(is_output) {
        let message = format!(
            "{} is an input; give the output another name",
            path.display()
        );
        return Err(refusal(message, &["output"]));
    }
    if path.is_file() && !overwrite {
        let message = format!(
            "{} exists; overwrite it, or name another file",
            path.display()
        );
        return Err(refusal(message, &["overwrite"]));
    }
    if path.is_dir() || !folder_of(path).is_dir() {
        bail!(
            "cannot write to {}; name a file in a folder that exists",
            path.display()
        );
    }
    Ok(())
}

/// Replaces a file in one step, so that an interruption leaves the old one or the new.
pub fn write_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fill_whole(path, |file| {
        file.write_all(content.as_ref()).map_err(io_error)
    })
}

/// As [`write_whole`], for content that is written bit by bit.
pub(crate) fn fill_whole(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let write = || {
        // A link stays, and the file that it points to is replaced.
        let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
        // Renaming would replace a device itself.
        if path
            .symlink_metadata()
            .is_ok_and(|metadata| !metadata.is_file())
        {
            return fill(&mut File::create(path).map_err(io_error)?);
        }
        let folder = folder_of(path);
        let file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path));
        let mut file = file.map_err(io_error)?;
        // A private file stays private.
        if let Ok(old) = path.metadata() {
            file.as_file().set_permissions(old.permissions()).ok();
        }
        fill(file.as_file_mut())?;
        // Some file systems tell only now that they are full.
        file.as_file().sync_all().map_err(io_error)?;
        file.persist(path).map_err(|error| io_error(error.error))?;
        Ok(())
    };
    write().at(|| format!("cannot write to {}", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    let parent = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

/// `path` with `ending` after its whole name.
pub(crate) fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}
