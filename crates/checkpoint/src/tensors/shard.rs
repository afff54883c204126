//! One open file of weights.
//!
//! Files are read by position. Unlike a memory map, that holds no second copy of the weights in
//! memory, and a file that shrinks gives an error and not a crash.
//!
//! Experts and n-gram tables are read during the whole run, so every read checks that the file has
//! not changed since it was opened.

use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use furcate_core::{Error, Result};

use crate::files::{damaged, unreadable};

/// What a Git LFS pointer starts with.
const LFS_POINTER_START: [u8; 8] = *b"version ";

pub(crate) struct Shard {
    pub path: PathBuf,
    pub file: File,
    metadata_when_opened: Metadata,
}

impl Shard {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let unreadable = |error| unreadable(path, error);
        let file = File::open(path).map_err(unreadable)?;
        let shard = Self {
            path: path.to_owned(),
            metadata_when_opened: file.metadata().map_err(unreadable)?,
            file,
        };
        let mut start = [0; LFS_POINTER_START.len()];
        shard.require_size(start.len() as u64)?;
        shard.read_at(0, &mut start).map_err(unreadable)?;
        if start == LFS_POINTER_START {
            let cause = "this is a Git LFS pointer, not the weights; run `git lfs pull`";
            return Err(damaged(path, cause));
        }
        Ok(Arc::new(shard))
    }

    /// The error for damage that only a new download mends.
    pub fn corrupt(&self, cause: impl Display) -> Error {
        damaged(&self.path, format!("{cause}; delete it and fetch it again"))
    }

    pub fn require_size(&self, needed: u64) -> Result<()> {
        let size = self.metadata_when_opened.len();
        if size < needed {
            let cause = format!("the file is cut off: it has {size} bytes and needs {needed}");
            return Err(self.corrupt(cause));
        }
        Ok(())
    }

    /// Lets the system start reading. It is only a hint, and only Linux takes it.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn prefetch(&self, offset: u64, len: usize) {
        #[cfg(target_os = "linux")]
        if let Some(len) = std::num::NonZero::new(len as u64) {
            rustix::fs::fadvise(&self.file, offset, Some(len), rustix::fs::Advice::WillNeed).ok();
        }
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let outcome = self.read_unchecked(offset, bytes);
        // A writer changes the file's time before its bytes, so this check comes after the read.
        if was_rewritten(&self.metadata_when_opened, &self.file.metadata()?) {
            let name = self.path.file_name().unwrap_or_default().display();
            return Err(io::Error::other(format!(
                "{name} was changed while the model was in use; load the model again"
            )));
        }
        outcome
    }

    #[cfg(unix)]
    fn read_unchecked(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, bytes, offset)
    }

    #[cfg(windows)]
    fn read_unchecked(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        use std::os::windows::fs::FileExt;

        let mut filled = 0;
        while filled < bytes.len() {
            let position = offset + filled as u64;
            match self.file.seek_read(&mut bytes[filled..], position)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
        }
        Ok(())
    }
}

/// A file that was deleted, or replaced under its name, does not count: whoever has it open still
/// reads its old bytes.
fn was_rewritten(before: &Metadata, now: &Metadata) -> bool {
    // `cp -p` and `rsync` set the time of modification back, but nothing sets the ctime back.
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;

        let ctime = |metadata: &Metadata| (metadata.ctime(), metadata.ctime_nsec());
        if now.nlink() == before.nlink() && ctime(now) != ctime(before) {
            return true;
        }
    }
    now.len() != before.len() || now.modified().ok() != before.modified().ok()
}
