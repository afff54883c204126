//! The files of the tier on disk. Any number of processes may use them at once, without a lock.
//!
//! A file appears by a rename, so it is whole or absent, and two writers of one name write the
//! same state. Its time of modification is its last use.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use furcate_core::{Error, ErrorKind, Result};

use super::names::{END_EXTENSION, Name, RUN_EXTENSION};
use crate::sections::{Format, damage, read_section, write_section};

/// A file has two sections: the hash in its name, and a part of a state.
const FORMAT: Format = Format {
    magic: *b"FURCPART",
    version: 1,
};
/// Another version of the format has another subfolder.
const SUBFOLDER: &str = "states-v1";
/// A file that is being written. One that a killed process left is evicted like any other.
const PARTIAL_EXTENSION: &str = "partial";
/// A file takes whole blocks of the disk.
const BLOCK_BYTES: u64 = 4096;
/// The header, the hash, and the lengths and checksums of both sections.
const FRAMING_BYTES: u64 = 12 + 32 + 2 * 24;

pub(super) struct Folder(PathBuf);

pub(super) struct StoredFile {
    pub path: PathBuf,
    pub bytes: u64,
    pub last_use: SystemTime,
}

/// What a folder has of the states of all models and salts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskUsage {
    /// The states.
    pub states: usize,
    /// Their files, many of which they share.
    pub files: usize,
    /// The size of those.
    pub bytes: u64,
}

/// Counts the states in `dir`, which is a [`DiskOptions::dir`](super::DiskOptions::dir).
pub fn disk_usage(dir: &Path) -> Result<DiskUsage> {
    let files = Folder::within(dir).files();
    Ok(usage_of(&files.map_err(|error| failure(dir, &error))?))
}

/// Deletes the states in `dir` and nothing else, and counts them. Other processes may go on using it.
pub fn clear_disk(dir: &Path) -> Result<DiskUsage> {
    let files = Folder::within(dir).files();
    let files = files.map_err(|error| failure(dir, &error))?;
    for file in &files {
        remove(&file.path).map_err(|error| failure(&file.path, &error))?;
    }
    Ok(usage_of(&files))
}

fn usage_of(files: &[StoredFile]) -> DiskUsage {
    let is_end = |file: &&StoredFile| has_extension(&file.path, END_EXTENSION);
    DiskUsage {
        states: files.iter().filter(is_end).count(),
        files: files.len(),
        bytes: files.iter().map(|file| file.bytes).sum(),
    }
}

fn failure(path: &Path, error: &io::Error) -> Error {
    Error::new(ErrorKind::Io, error.to_string()).at(path.display())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

/// What the file of a part takes on the disk.
pub(super) fn space_for(part: &[u8]) -> u64 {
    (part.len() as u64 + FRAMING_BYTES).next_multiple_of(BLOCK_BYTES)
}

/// Another process may have removed the file first.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

impl Folder {
    pub fn within(dir: &Path) -> Self {
        Self(dir.join(SUBFOLDER))
    }

    /// Makes the folder. One that other users can enter is closed to them, or is an error, because
    /// they could plant states in it.
    pub fn create(&self) -> io::Result<()> {
        create_private_folder(&self.0)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            let mode = fs::metadata(&self.0)?.permissions().mode();
            if mode & 0o077 != 0 {
                fs::set_permissions(&self.0, fs::Permissions::from_mode(mode & !0o077))?;
            }
        }
        Ok(())
    }

    /// The size of a file, if it is there.
    pub fn size_of(&self, name: Name) -> Option<u64> {
        Some(fs::metadata(name.path(&self.0)).ok()?.len())
    }

    /// Sets a file's last use.
    pub fn touch(&self, name: Name, time: SystemTime) -> io::Result<()> {
        File::options()
            .write(true)
            .open(name.path(&self.0))?
            .set_modified(time)
    }

    pub fn read<'a>(&self, name: Name, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        let file = &mut File::open(name.path(&self.0))?;
        if FORMAT.read_version(file)? != Some(FORMAT.version)
            || read_section(file, buffer)? != name.hash
        {
            return Err(damage());
        }
        read_section(file, buffer)
    }

    /// The file is not synced: the checksum finds what a crash tore.
    pub fn write(&self, name: Name, part: &[u8], last_use: SystemTime) -> io::Result<()> {
        let path = name.path(&self.0);
        let subfolder = path.parent().expect("a file lies in a subfolder");
        create_private_folder(subfolder)?;
        let suffix = format!(".{PARTIAL_EXTENSION}");
        // Only its owner can read such a file.
        let partial = tempfile::Builder::new()
            .suffix(&suffix)
            .tempfile_in(subfolder)?;
        let mut writer = BufWriter::new(partial.as_file());
        FORMAT.write_header(&mut writer)?;
        write_section(&mut writer, &name.hash)?;
        write_section(&mut writer, part)?;
        writer.into_inner()?.set_modified(last_use)?;
        partial.persist(path)?;
        Ok(())
    }

    pub fn remove(&self, name: Name) -> io::Result<()> {
        remove(&name.path(&self.0))
    }

    /// Every file of ours. Those that vanish meanwhile are left out.
    pub fn files(&self) -> io::Result<Vec<StoredFile>> {
        let subfolders = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        let mut files = Vec::new();
        for subfolder in subfolders.flatten() {
            // A link could lead out of the cache.
            if !subfolder.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            for entry in fs::read_dir(subfolder.path())
                .into_iter()
                .flatten()
                .flatten()
            {
                let path = entry.path();
                let extensions = [RUN_EXTENSION, END_EXTENSION, PARTIAL_EXTENSION];
                if extensions
                    .iter()
                    .any(|extension| has_extension(&path, extension))
                    && let Ok(metadata) = entry.metadata()
                    && metadata.is_file()
                {
                    files.push(StoredFile {
                        path,
                        bytes: metadata.len().next_multiple_of(BLOCK_BYTES),
                        last_use: metadata.modified()?,
                    });
                }
            }
        }
        Ok(files)
    }
}
