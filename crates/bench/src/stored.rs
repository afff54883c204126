//! A cache on disk for the arms that load a stored text.

use furcate_core::{Error, ErrorKind, Result};
use furcate_engine::{DiskOptions, Engine};
use tempfile::TempDir;

/// It lies in the system's temporary folder, and is deleted when it is dropped.
pub(crate) struct ScratchCache(TempDir);

impl ScratchCache {
    pub fn new() -> Result<Self> {
        let failed = |cause| Error::new(ErrorKind::Io, format!("no temporary folder: {cause}"));
        Ok(Self(TempDir::new().map_err(failed)?))
    }

    /// `engine` with this tier on disk, of which it knows as little as a new process does.
    pub fn attach(&self, engine: &Engine) -> Result<Engine> {
        engine.with_disk_cache(Some(&DiskOptions::new(self.0.path())))
    }
}
