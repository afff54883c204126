//! Identifies a checkpoint or an adapter by its content, wherever its files lie.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use furcate_core::Result;
use twox_hash::XxHash3_128;

use crate::files::{self, unreadable};
use crate::{adapter, decision, gguf};

const BUFFER_BYTES: usize = 256 << 10;

/// A digest of every byte that a model is loaded from. `path` is a folder, or a GGUF file.
pub fn of_model(path: &Path) -> Result<String> {
    if !path.is_dir() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        return of_files(
            gguf::parts(&name)
                .into_iter()
                .map(|part| path.with_file_name(part)),
        );
    }
    let settings = [files::CONFIG, files::TOKENIZER]
        .into_iter()
        .chain(files::OPTIONAL);
    let mut names: Vec<String> = settings
        .chain(decision::SETTINGS)
        .map(str::to_owned)
        .collect();
    names.extend(decision::companions(path)?);
    names.extend(files::weight_files(path)?);
    of_files(names.iter().map(|name| path.join(name)))
}

/// The same for an adapter's folder.
pub fn of_adapter(folder: &Path) -> Result<String> {
    of_files([adapter::CONFIG, adapter::WEIGHTS].map(|name| folder.join(name)))
}

/// The same for some files. One that is missing counts as empty.
pub fn of_files(paths: impl IntoIterator<Item = PathBuf>) -> Result<String> {
    let mut hasher = XxHash3_128::new();
    for path in paths {
        let length = add_file(&mut hasher, &path).map_err(|error| unreadable(&path, error))?;
        hasher.write(&length.to_le_bytes());
    }
    Ok(format!("{:032x}", hasher.finish_128()))
}

/// Returns the file's length.
fn add_file(hasher: &mut XxHash3_128, path: &Path) -> io::Result<u64> {
    if !path.exists() {
        return Ok(0);
    }
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
    let mut length = 0;
    while let bytes @ [_, ..] = reader.fill_buf()? {
        let count = bytes.len();
        hasher.write(bytes);
        reader.consume(count);
        length += count as u64;
    }
    Ok(length)
}
