//! Python's layout: `blobs/ETAG` holds a file, `snapshots/COMMIT/NAME` links to it, and
//! `refs/REVISION` names a commit.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use furcate_core::{Error, Result};

use super::environment::{failed, is_plain_name, variable};

pub(super) struct Cache(PathBuf);

pub(super) fn home() -> Option<PathBuf> {
    let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
    let caches = caches.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(caches?.join("huggingface")))
}

impl Cache {
    pub fn of(id: &str) -> Result<Self> {
        let named = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE"));
        let root = named.map(PathBuf::from).or_else(|| Some(home()?.join("hub")));
        let root = root
            .ok_or_else(|| failed("there is no home folder for downloads; set HF_HOME".into()))?;
        Ok(Self(root.join(format!("models--{}", id.replace('/', "--")))))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.0.join("snapshots").join(commit)
    }

    /// The commit that `revision` last stood for. A commit stands for itself.
    pub fn commit(&self, revision: &str) -> Option<String> {
        let named = fs::read_to_string(self.0.join("refs").join(revision));
        Some(named.as_deref().unwrap_or(revision).trim().to_owned())
            .filter(|commit| is_plain_name(commit))
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        let path = self.0.join("refs").join(revision);
        write_whole(&path, &mut commit.as_bytes()).map_err(|error| self.unwritable(&error))
    }

    pub fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        self.absence(commit, name).exists()
    }

    /// Saves a request next time, so a cache that cannot be written does no harm here.
    pub fn mark_absent(&self, commit: &str, name: &str) {
        write_whole(&self.absence(commit, name), &mut io::empty()).ok();
    }

    fn absence(&self, commit: &str, name: &str) -> PathBuf {
        self.0.join(".no_exist").join(commit).join(name)
    }

    /// Adds a file to a snapshot, calling `download` unless its content is there already.
    pub fn add(
        &self,
        commit: &str,
        name: &str,
        etag: &str,
        download: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        let unwritable = |error| self.unwritable(&error);
        let (blobs, link) = (self.0.join("blobs"), self.snapshot(commit).join(name));
        if !blobs.join(etag).exists() {
            // A file without a name vanishes however the process ends.
            let unnamed = fs::create_dir_all(&blobs).and_then(|()| tempfile::tempfile_in(&blobs));
            let mut unnamed = unnamed.map_err(unwritable)?;
            download(&mut unnamed)?;
            unnamed
                .rewind()
                .and_then(|()| write_whole(&blobs.join(etag), &mut unnamed))
                .map_err(unwritable)?;
        }
        fs::create_dir_all(link.parent().unwrap_or(&self.0)).map_err(unwritable)?;
        #[cfg(unix)]
        let linked = {
            let up = "../".repeat(Path::new(name).components().count() + 1);
            std::os::unix::fs::symlink(format!("{up}blobs/{etag}"), &link)
        };
        #[cfg(not(unix))]
        let linked = fs::hard_link(blobs.join(etag), &link);
        match linked {
            // Another process made it, or it dangled until the blob came back.
            Err(_) if link.exists() => Ok(()),
            // This file system has no links.
            Err(_) => fs::rename(blobs.join(etag), &link).map_err(unwritable),
            Ok(()) => Ok(()),
        }
    }

    fn unwritable(&self, error: &io::Error) -> Error {
        unwritable(self.0.display(), error)
    }
}

pub(super) fn unwritable(what: impl std::fmt::Display, error: &io::Error) -> Error {
    failed(format!("cannot write {what}: {error}; make room, or point HF_HOME somewhere else"))
}

/// Gives `path` its name only once it is complete.
fn write_whole(path: &Path, content: &mut impl Read) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // Unlike a plain temporary file, this has the usual permissions, as a shared cache needs.
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    io::copy(content, file.as_file_mut())?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
