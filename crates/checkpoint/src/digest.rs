//! Identifies a checkpoint or an adapter by its content, wherever its files lie.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use furcate_core::Result;
use twox_hash::XxHash3_128;

use crate::files::{self, unreadable};
use crate::{adapter, decision, gguf, retrieval};

const BUFFER_BYTES: usize = 256 << 10;

/// A digest of every byte that a model is loaded from. `path` is a folder, or a GGUF file.
pub fn of_model(path: &Path) -> Result<String> {
    if !path.is_dir() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let parts = gguf::part_names(&name);
        return of_files(parts.iter().map(|part| path.with_file_name(part)));
    }
    let mut names = vec![files::CONFIG.to_owned(), files::TOKENIZER.to_owned()];
    names.extend(files::OPTIONAL.map(str::to_owned));
    names.extend(decision::SETTINGS_FILES.map(str::to_owned));
    names.extend(decision::companion_files(path)?);
    if path.join(retrieval::MODULES).exists() {
        names.push(retrieval::MODULES.to_owned());
        names.extend(retrieval::companion_files(path));
    }
    names.extend(files::weight_files(path)?);
    of_files(names.iter().map(|name| path.join(name)))
}

/// A digest of every byte that an adapter is loaded from.
pub fn of_adapter(folder: &Path) -> Result<String> {
    of_files([folder.join(adapter::CONFIG), folder.join(adapter::WEIGHTS)])
}

/// A digest of some files, in this order. A missing file counts as empty.
pub fn of_files(paths: impl IntoIterator<Item = PathBuf>) -> Result<String> {
    let mut hasher = XxHash3_128::new();
    for path in paths {
        let length = hash_file(&mut hasher, &path).map_err(|error| unreadable(&path, error))?;
        // The length tells where one file ends and the next begins.
        hasher.write(&length.to_le_bytes());
    }
    Ok(format!("{:032x}", hasher.finish_128()))
}

/// Adds a file's content to the hash, and returns its length.
fn hash_file(hasher: &mut XxHash3_128, path: &Path) -> io::Result<u64> {
    if !path.exists() {
        return Ok(0);
    }
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
    let mut length = 0;
    loop {
        let bytes = reader.fill_buf()?;
        let count = bytes.len();
        if count == 0 {
            return Ok(length);
        }
        hasher.write(bytes);
        reader.consume(count);
        length += count as u64;
    }
}
