//! Files are read by position. Unlike a mapping, that holds no second copy of the weights in
//! memory, and a file that shrinks gives an error and not a crash.
//!
//! Experts and n-gram tables are read during the whole run, so every read checks that the file is
//! still the one that was opened.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use furcate_core::{Error, Result};

use crate::files::{damaged, unreadable};

pub(crate) struct Shard {
    pub path: PathBuf,
    pub size: u64,
    pub file: File,
    when_opened: Metadata,
}

impl Shard {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let file = File::open(path).map_err(|error| unreadable(path, error))?;
        let when_opened = file.metadata().map_err(|error| unreadable(path, error))?;
        let shard = Self {
            path: path.to_owned(),
            size: when_opened.len(),
            file,
            when_opened,
        };
        let mut start = [0; 8];
        shard.require(8)?;
        shard
            .read_at(0, &mut start)
            .map_err(|error| unreadable(path, error))?;
        if &start == b"version " {
            return Err(damaged(
                path,
                "this is a Git LFS pointer, not the weights; run `git lfs pull`",
            ));
        }
        Ok(Arc::new(shard))
    }

    pub fn broken(&self, cause: impl std::fmt::Display) -> Error {
        damaged(&self.path, format!("{cause}; delete it and fetch it again"))
    }

    pub fn require(&self, needed: u64) -> Result<()> {
        match self.size >= needed {
            true => Ok(()),
            false => Err(self.broken(format_args!(
                "the file is cut off: it has {} bytes and needs {needed}",
                self.size
            ))),
        }
    }

    /// Lets the system start reading. It is only a hint, and only Linux takes it.
    pub fn prefetch(&self, offset: u64, len: usize) {
        #[cfg(target_os = "linux")]
        if let len @ Some(_) = std::num::NonZero::new(len as u64) {
            rustix::fs::fadvise(&self.file, offset, len, rustix::fs::Advice::WillNeed).ok();
        }
        let _ = (offset, len);
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let read = self.read_unchecked(offset, bytes);
        // A writer changes the file's time before its bytes, so this comes after the read.
        if was_rewritten(&self.when_opened, &self.file.metadata()?) {
            let name = self.path.file_name().unwrap_or_default().display();
            return Err(io::Error::other(format!(
                "{name} was changed while the model was in use; load the model again"
            )));
        }
        read
    }

    #[cfg(unix)]
    fn read_unchecked(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, bytes, offset)
    }

    #[cfg(windows)]
    fn read_unchecked(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            let at = offset + done as u64;
            match std::os::windows::fs::FileExt::seek_read(&self.file, &mut bytes[done..], at)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => done += read,
            }
        }
        Ok(())
    }
}

/// A file that was deleted, or replaced under its name, still has its bytes for whoever has it open.
fn was_rewritten(before: &Metadata, now: &Metadata) -> bool {
    // `cp -p` and `rsync` set the time of modification back, but nothing sets this one back.
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let changed = |metadata: &Metadata| (metadata.ctime(), metadata.ctime_nsec());
        if now.nlink() == before.nlink() && changed(now) != changed(before) {
            return true;
        }
    }
    now.len() != before.len() || now.modified().ok() != before.modified().ok()
}
