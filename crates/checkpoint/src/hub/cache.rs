//! One repository's folder in the cache, in the layout of Python's `huggingface_hub`.
//!
//! `blobs/ETAG` holds a file, `snapshots/COMMIT/NAME` links to it, and `refs/REVISION` names a
//! commit. During its download, a file is `blobs/ETAG.incomplete`, under the lock that Python takes.

use std::fs::{self, DirEntry, File};
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use furcate_core::{Error, Result};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::environment::cache_root;
use super::error::{download_error, unwritable};
use super::remote_file::{RemoteFile, is_plain_name};

const FOLDER_PREFIX: &str = "models--";
pub(super) const DEFAULT_REVISION: &str = "main";

const SHA256_HEX_DIGITS: usize = 64;
const SHA1_HEX_DIGITS: usize = 40;
const HASH_BUFFER_BYTES: usize = 1 << 20;

pub(super) struct Cache {
    folder: PathBuf,
}

/// A file that is being downloaded. No other process writes to it while this exists.
pub(super) struct PartialBlob {
    pub path: PathBuf,
    pub file: File,
    _lock: File,
}

/// A commit that has a snapshot.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Revision {
    /// A branch or tag that stands for the commit, or else the commit itself.
    pub name: String,
    pub commit: String,
}

impl Cache {
    pub fn of_repository(id: &str) -> Result<Self> {
        let name = format!("{FOLDER_PREFIX}{}", id.replace('/', "--"));
        Ok(Self {
            folder: root()?.join(name),
        })
    }

    /// The ids of the repositories that have a folder, in alphabetical order.
    pub fn repository_ids() -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for entry in entries(&root()?) {
            if let Some(name) = entry.file_name().to_str()
                && let Some(id) = name.strip_prefix(FOLDER_PREFIX)
            {
                ids.push(id.replacen("--", "/", 1));
            }
        }
        ids.sort_by_key(|id| id.to_lowercase());
        Ok(ids)
    }

    /// Each commit that has a snapshot, in the order of their names.
    pub fn revisions(&self) -> Vec<Revision> {
        let refs = files_below(&self.folder.join("refs"));
        let mut revisions = Vec::new();
        for entry in entries(&self.folder.join("snapshots")) {
            let Ok(commit) = entry.file_name().into_string() else {
                continue;
            };
            let best_name = refs
                .iter()
                .filter(|name| self.commit(name).as_ref() == Some(&commit))
                .min_by_key(|&name| name != DEFAULT_REVISION);
            let name = best_name.unwrap_or(&commit).clone();
            revisions.push(Revision { name, commit });
        }
        revisions.sort();
        revisions
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn snapshot_folder(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob_path(&self, file: &RemoteFile) -> PathBuf {
        self.folder.join("blobs").join(&file.etag)
    }

    fn ref_path(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    fn absence_path(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }

    /// The commit that `revision` last stood for. A commit stands for itself.
    pub fn commit(&self, revision: &str) -> Option<String> {
        let recorded = fs::read_to_string(self.ref_path(revision));
        let commit = recorded.as_deref().unwrap_or(revision).trim();
        is_plain_name(commit).then(|| commit.to_owned())
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        write_atomically(&self.ref_path(revision), commit).map_err(|error| self.unwritable(&error))
    }

    /// Removes the branches and tags that stand for a commit.
    pub fn forget_commit(&self, commit: &str) -> io::Result<()> {
        for name in files_below(&self.folder.join("refs")) {
            if self.commit(&name).as_deref() == Some(commit) {
                fs::remove_file(self.ref_path(&name))?;
            }
        }
        Ok(())
    }

    /// Whether the hub has said before that the commit has no such file.
    pub fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        self.absence_path(commit, name).exists()
    }

    /// This only saves a request next time, so a cache that cannot be written does no harm here.
    pub fn mark_absent(&self, commit: &str, name: &str) {
        write_atomically(&self.absence_path(commit, name), "").ok();
    }

    /// Opens what there is of a file, or gives `None` if the cache has all of it. This waits for any
    /// process that is downloading it.
    pub fn start_blob(&self, file: &RemoteFile) -> Result<Option<PartialBlob>> {
        if self.blob_path(file).exists() {
            return Ok(None);
        }
        let partial = self.lock_partial_blob(file);
        partial.map_err(|error| self.unwritable(&error))
    }

    fn lock_partial_blob(&self, file: &RemoteFile) -> io::Result<Option<PartialBlob>> {
        let folder_name = self.folder.file_name().unwrap_or_default();
        let locks = self.folder.with_file_name(".locks").join(folder_name);
        let lock = open_for_append(&locks.join(format!("{}.lock", file.etag)))?;
        // Some file systems have no locks. The hash still guards the content there.
        lock.lock().ok();
        let blob_path = self.blob_path(file);
        if blob_path.exists() {
            // The process that held the lock has finished the file.
            return Ok(None);
        }
        let path = blob_path.with_added_extension("incomplete");
        Ok(Some(PartialBlob {
            file: open_for_append(&path)?,
            path,
            _lock: lock,
        }))
    }

    /// Makes a blob of a finished download if it is intact, and deletes it if not. Returns which.
    pub fn finish_blob(&self, file: &RemoteFile, partial: PartialBlob) -> Result<bool> {
        let unwritable = |error| self.unwritable(&error);
        partial.file.sync_all().map_err(unwritable)?;
        // This closes the file, as Windows needs before a rename. The lock is held to the end.
        let is_intact = is_intact(file, partial.file).map_err(unwritable)?;
        if is_intact {
            fs::rename(&partial.path, self.blob_path(file)).map_err(unwritable)?;
        } else {
            fs::remove_file(&partial.path).map_err(unwritable)?;
        }
        Ok(is_intact)
    }

    /// Adds a file whose blob is there to a snapshot.
    pub fn link(&self, commit: &str, file: &RemoteFile) -> Result<()> {
        let unwritable = |error| self.unwritable(&error);
        let link = self.snapshot_folder(commit).join(&file.name);
        create_parent(&link).map_err(unwritable)?;
        #[cfg(unix)]
        let linked = {
            let to_repository = "../".repeat(Path::new(&file.name).components().count() + 1);
            std::os::unix::fs::symlink(format!("{to_repository}blobs/{}", file.etag), &link)
        };
        #[cfg(not(unix))]
        let linked = fs::hard_link(self.blob_path(file), &link);
        match linked {
            Ok(()) => Ok(()),
            // Another process made the link, or it dangled until the blob came back.
            Err(_) if link.exists() => Ok(()),
            // This file system has no links.
            Err(_) => fs::rename(self.blob_path(file), &link).map_err(unwritable),
        }
    }

    pub fn unwritable(&self, error: &io::Error) -> Error {
        unwritable(self.folder.display(), error)
    }
}

fn root() -> Result<PathBuf> {
    cache_root().ok_or_else(|| download_error("there is no home folder for downloads; set HF_HOME"))
}

/// The entries of a folder that can be read. A missing folder has none.
fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The files below a folder, in order, with slashes in their names. Dangling links are left out.
pub(super) fn files_below(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in entries(folder) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            for inner_name in files_below(&entry.path()) {
                names.push(format!("{name}/{inner_name}"));
            }
        } else if entry.path().exists() {
            names.push(name);
        }
    }
    names.sort();
    names
}

pub(super) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn open_for_append(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    let mut options = File::options();
    options.read(true).append(true).create(true).open(path)
}

/// A large file's ETag is its SHA-256, and a small one's is the hash that Git gives it. Under any
/// other ETag, only the size can be checked.
fn is_intact(file: &RemoteFile, content: File) -> io::Result<bool> {
    if content.metadata()?.len() != file.size {
        return Ok(false);
    }
    let hash = match file.etag.len() {
        SHA256_HEX_DIGITS => hex_digest(Sha256::new(), content)?,
        SHA1_HEX_DIGITS => {
            let git_header = format!("blob {}\0", file.size);
            hex_digest(Sha1::new_with_prefix(git_header), content)?
        }
        _ => return Ok(true),
    };
    Ok(hash.eq_ignore_ascii_case(&file.etag))
}

fn hex_digest(mut hasher: impl Digest + Write, mut content: File) -> io::Result<String> {
    content.rewind()?;
    let mut reader = BufReader::with_capacity(HASH_BUFFER_BYTES, content);
    io::copy(&mut reader, &mut hasher)?;
    let digest = hasher.finalize();
    Ok(digest.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Gives the file its name only once it is complete.
fn write_atomically(path: &Path, content: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // Unlike a plain temporary file, this has the usual permissions, as a shared cache needs.
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    file.as_file_mut().write_all(content.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}
