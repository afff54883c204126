//! Python's layout: `blobs/ETAG` holds a file, `snapshots/COMMIT/NAME` links to it, and
//! `refs/REVISION` names a commit. A file grows as `blobs/ETAG.incomplete`, under Python's lock.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use furcate_core::{Error, Result};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::client::RemoteFile;
use super::environment::{failed, home, is_plain_name, path};

const PREFIX: &str = "models--";

pub(super) struct Cache(PathBuf);

/// A file's content while it is fetched. No other process writes to it.
pub(super) struct Partial {
    pub path: PathBuf,
    pub file: File,
    _lock: File,
}

fn root() -> Result<PathBuf> {
    let named = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
    let root = named.or_else(|| Some(home()?.join("hub")));
    root.ok_or_else(|| failed("there is no home folder for downloads; set HF_HOME".into()))
}

/// The files below a folder, in order, with slashes in their names.
pub(super) fn files_below(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            names.extend(
                files_below(&entry.path())
                    .iter()
                    .map(|inner| format!("{name}/{inner}")),
            );
        } else if entry.path().exists() {
            names.push(name);
        }
    }
    names.sort();
    names
}

impl Cache {
    pub fn of(id: &str) -> Result<Self> {
        Ok(Self(
            root()?.join(PREFIX.to_owned() + &id.replace('/', "--")),
        ))
    }

    /// The ids that have a folder, in order.
    pub fn ids() -> Result<Vec<String>> {
        let entries = fs::read_dir(root()?).into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| {
            Some(
                entry
                    .file_name()
                    .to_str()?
                    .strip_prefix(PREFIX)?
                    .replacen("--", "/", 1),
            )
        });
        let mut ids = Vec::from_iter(ids);
        ids.sort_by_key(|id| id.to_lowercase());
        Ok(ids)
    }

    /// Each commit that has a snapshot, after a name of its revision.
    pub fn revisions(&self) -> Vec<(String, String)> {
        let named = files_below(&self.0.join("refs"));
        let snapshots = fs::read_dir(self.0.join("snapshots"))
            .into_iter()
            .flatten()
            .flatten();
        let revisions = snapshots.filter_map(|entry| {
            let commit = entry.file_name().into_string().ok()?;
            let names = named
                .iter()
                .filter(|name| self.commit(name).as_ref() == Some(&commit));
            Some((
                names
                    .min_by_key(|&name| name != "main")
                    .unwrap_or(&commit)
                    .clone(),
                commit,
            ))
        });
        let mut revisions = Vec::from_iter(revisions);
        revisions.sort();
        revisions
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

    pub fn blob(&self, file: &RemoteFile) -> PathBuf {
        self.0.join("blobs").join(&file.etag)
    }

    /// What there is of a file, unless it is whole. This waits for any process that is fetching it.
    pub fn partial(&self, file: &RemoteFile) -> Result<Option<Partial>> {
        let locks = self
            .0
            .with_file_name(".locks")
            .join(self.0.file_name().unwrap_or_default());
        let open = |path: &Path| {
            fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
            File::options()
                .read(true)
                .append(true)
                .create(true)
                .open(path)
        };
        let partial = || {
            let lock = open(&locks.join(format!("{}.lock", file.etag)))?;
            // Some file systems have no locks, and the hash still guards the content.
            _ = lock.lock();
            if self.blob(file).exists() {
                return Ok(None);
            }
            let path = self.blob(file).with_added_extension("incomplete");
            Ok(Some(Partial {
                file: open(&path)?,
                path,
                _lock: lock,
            }))
        };
        if self.blob(file).exists() {
            Ok(None)
        } else {
            partial().map_err(|error| self.unwritable(&error))
        }
    }

    /// Makes a blob of a whole file, and says whether it was sound. If not, it is dropped.
    pub fn keep(
        &self,
        file: &RemoteFile,
        Partial {
            path,
            file: mut content,
            _lock,
        }: Partial,
    ) -> Result<bool> {
        let is_sound = content
            .sync_all()
            .and_then(|()| is_sound(file, &mut content));
        drop(content);
        let kept = is_sound.and_then(|is_sound| {
            if is_sound {
                fs::rename(path, self.blob(file))
            } else {
                fs::remove_file(path)
            }
            .map(|()| is_sound)
        });
        kept.map_err(|error| self.unwritable(&error))
    }

    /// Adds a file whose blob is there to a snapshot.
    pub fn link(&self, commit: &str, RemoteFile { name, etag, .. }: &RemoteFile) -> Result<()> {
        let unwritable = |error| self.unwritable(&error);
        let (blobs, link) = (self.0.join("blobs"), self.snapshot(commit).join(name));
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

    pub fn unwritable(&self, error: &io::Error) -> Error {
        unwritable(self.0.display(), error)
    }
}

/// A large file's tag is its SHA-256, and a small one's the hash that Git gives it.
fn is_sound(file: &RemoteFile, content: &mut File) -> io::Result<bool> {
    fn hash<D: Digest + io::Write>(mut digest: D, content: &mut File) -> io::Result<String> {
        content.rewind()?;
        io::copy(
            &mut io::BufReader::with_capacity(1 << 20, content),
            &mut digest,
        )?;
        Ok(digest
            .finalize()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect())
    }
    let found = match file.etag.len() {
        _ if content.metadata()?.len() != file.size => return Ok(false),
        64 => hash(Sha256::new(), content)?,
        40 => hash(
            Sha1::new_with_prefix(format!("blob {}\0", file.size)),
            content,
        )?,
        _ => return Ok(true),
    };
    Ok(found.eq_ignore_ascii_case(&file.etag))
}

pub(super) fn unwritable(what: impl std::fmt::Display, error: &io::Error) -> Error {
    failed(format!(
        "cannot write {what}: {error}; make room, or point HF_HOME somewhere else"
    ))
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
