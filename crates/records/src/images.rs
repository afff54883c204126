//! The images of a table: a column of files or of bytes, or a folder.

use std::path::{Path, PathBuf};

use furcate_core::json::Json;
use furcate_core::{Error, Image, Result};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use crate::error::{At, bail};

/// The column of a folder's table that names each image.
pub(crate) const FILE_COLUMN: &str = "file";
/// The files of a folder that become rows. The last six get an error in theirs, as a row that is
/// missing would go unnoticed.
const EXTENSIONS: [&str; 13] = [
    "png", "jpg", "jpeg", "jpe", "jfif", "webp", "gif", "bmp", "avif", "heic", "heif", "tif",
    "tiff",
];
/// No image is smaller than a GIF of 26 bytes, so fewer digits are the name of a file.
const MIN_HEX_DIGITS: usize = 52;
/// No system has a longer path.
const MAX_PATH_BYTES: usize = 4096;

/// A column whose cells are images.
#[derive(Debug)]
pub(crate) struct ImageColumn {
    pub name: String,
    /// What the paths in its cells are relative to.
    pub folder: PathBuf,
}

/// The image of a cell: a path, a data URL, bytes as Parquet's are shown, or the `{"bytes", "path"}`
/// of Hugging Face's datasets. An empty cell has none.
pub(crate) fn of_cell(cell: &Json, folder: &Path) -> Result<Option<Image>> {
    let text = match cell {
        Json::Null => return Ok(None),
        Json::Object(_) => match cell.get("bytes").or(cell.get("path")) {
            Some(inner) => inner.as_str()?,
            None => return Ok(None),
        },
        _ => cell.as_str()?,
    };
    let image = if text.trim().is_empty() {
        return Ok(None);
    } else if text.starts_with("data:") || text.contains("://") {
        Image::from_data_url(text)?
    } else if text.len() <= MAX_PATH_BYTES && folder.join(text).exists() {
        Image::open(folder.join(text))?
    } else if text.len() >= MIN_HEX_DIGITS
        && let Ok(bytes) = hex::decode(text)
    {
        Image::from_bytes(bytes)?
    } else if text.len() <= MAX_PATH_BYTES {
        Image::open(folder.join(text.trim()))?
    } else {
        return Err(Error::input("this is no file's path, data URL or bytes"));
    };
    Ok(Some(image))
}

/// A CSV file with a row for each image below `folder`. `with_labels`, its column `folder` has the
/// image's subfolder, so that pictures which are sorted already are labelled examples.
pub(crate) fn list_folder(folder: &Path, with_labels: bool) -> Result<NamedTempFile> {
    let unwritable = || "cannot write a temporary file";
    let mut list = csv::Writer::from_writer(NamedTempFile::new().at(unwritable)?);
    let column_count = 1 + usize::from(with_labels);
    let mut write = |row: [&str; 2]| {
        list.write_record(&row[..column_count])
            .map_err(std::io::Error::from)
    };
    write([FILE_COLUMN, "folder"]).at(unwritable)?;

    let is_hidden = |entry: &walkdir::DirEntry| entry.file_name().as_encoded_bytes()[0] == b'.';
    let walk = WalkDir::new(folder)
        .follow_links(true)
        .min_depth(1)
        .sort_by_file_name();
    let mut count = 0;
    for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry)) {
        let entry = entry.map_err(std::io::Error::from);
        let entry = entry.at(|| format!("cannot read {}", folder.display()))?;
        let path = entry.path().strip_prefix(folder).unwrap_or(entry.path());
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        if entry.file_type().is_dir() || !EXTENSIONS.contains(&extension.to_lowercase().as_str()) {
            continue;
        }
        let subfolder = path.parent().unwrap_or(Path::new(""));
        write([&path.to_string_lossy(), &subfolder.to_string_lossy()]).at(unwritable)?;
        count += 1;
    }
    if count == 0 {
        bail!(
            "{} is a folder without images; name a file, or - for standard input",
            folder.display()
        );
    }
    list.into_inner()
        .map_err(|error| error.into_error())
        .at(unwritable)
}
