//! The settings of the tier on disk.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub(super) type Observer = Arc<dyn Fn(&str) + Send + Sync>;

/// Where a [`StateCache`](crate::StateCache) keeps states on disk.
#[derive(Clone)]
#[non_exhaustive]
pub struct DiskOptions {
    /// The folder. Any models and processes of one user may share it.
    pub dir: PathBuf,
    /// The bound on all states in it.
    pub max_bytes: u64,
    pub(super) observer: Option<Observer>,
}

impl DiskOptions {
    /// The default bound, which is 20 GB.
    pub const DEFAULT_MAX_BYTES: u64 = 20_000_000_000;

    /// Keeps states in `dir`.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            max_bytes: Self::DEFAULT_MAX_BYTES,
            observer: None,
        }
    }

    /// Sets the bound.
    #[must_use]
    pub fn with_max_bytes(mut self, bytes: u64) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// Calls `observer`, from any thread, with the first problem of each kind. None fails a request.
    pub fn on_warning(&mut self, observer: impl Fn(&str) + Send + Sync + 'static) {
        self.observer = Some(Arc::new(observer));
    }
}

impl fmt::Debug for DiskOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DiskOptions")
            .field("dir", &self.dir)
            .field("max_bytes", &self.max_bytes)
            .finish_non_exhaustive()
    }
}
