//! The files that hold compiled kernels.
//!
//! There is a folder for each build of furcate, card and compiler. Each file in it has the kernels
//! that one pass compiled, and is named by its checksum. Files appear whole and never change, so
//! processes share them without a lock.

use std::any::TypeId;
use std::cmp::Reverse;
use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::NamedTempFile;
use twox_hash::XxHash3_128;

/// Names another folder for the kernels, or is `off`.
const VARIABLE: &str = "FURCATE_KERNEL_CACHE";
/// The folders that were used longest ago make way for new ones.
const MAX_FOLDERS: usize = 8;
/// A start reads a whole folder, so files past this are removed.
const MAX_FOLDER_BYTES: usize = 256 << 20;
const FOLDER_PREFIX: &str = "kernels-";
const FILE_PREFIX: &str = "chunk-";
const DIGEST_LEN: usize = 32;

/// The kernels of one build, card and compiler.
pub(crate) struct Store {
    folder: PathBuf,
}

/// The folder that holds all stores, unless the cache is off or the user has no home.
pub(crate) fn cache_root() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(value) = variable(VARIABLE) {
        return std::path::absolute(&value).ok().filter(|_| value != "off");
    }
    let caches = match variable("XDG_CACHE_HOME") {
        Some(folder) => PathBuf::from(folder),
        None => env::home_dir()?.join(".cache"),
    };
    std::path::absolute(caches.join("furcate")).ok()
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("{:0DIGEST_LEN$x}", XxHash3_128::oneshot(bytes))
}

/// The entries whose name is `prefix` and a digest. Nothing else is ever read or removed.
fn own_entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let is_own = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let rest = name.to_str().and_then(|name| name.strip_prefix(prefix));
        rest.is_some_and(|rest| rest.len() == DIGEST_LEN && u128::from_str_radix(rest, 16).is_ok())
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(is_own).map(|entry| entry.path()).collect()
}

impl Store {
    /// `target` must name the card and the compiler, with their versions.
    pub fn of(target: &str) -> Option<Self> {
        Some(Self::within(&cache_root()?, target))
    }

    fn within(root: &Path, target: &str) -> Self {
        // A type's id changes with the Rust compiler, and with the versions of all dependencies.
        let build = (env!("SOURCE_DIGEST"), TypeId::of::<Self>());
        let key = digest(format!("{build:?} {target}").as_bytes());
        let folder = root.join(format!("{FOLDER_PREFIX}{key}"));
        Self { folder }
    }

    fn path_of(&self, kernels: &[u8]) -> PathBuf {
        let name = format!("{FILE_PREFIX}{}", digest(kernels));
        self.folder.join(name)
    }

    /// All intact files, end to end. A damaged one is removed, and its kernels are compiled again.
    pub(super) fn load(&self) -> Vec<u8> {
        // This marks the folder as in use, where the system allows it.
        _ = File::open(&self.folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        let mut all_kernels = Vec::new();
        for path in own_entries(&self.folder, FILE_PREFIX) {
            let kernels = fs::read(&path).unwrap_or_default();
            let fits = all_kernels.len() + kernels.len() <= MAX_FOLDER_BYTES;
            if fits && path == self.path_of(&kernels) {
                all_kernels.extend(kernels);
            } else {
                _ = fs::remove_file(path);
            }
        }
        all_kernels
    }

    pub(super) fn save(&self, kernels: &[u8]) -> io::Result<()> {
        self.create_folder()?;
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(kernels)?;
        file.persist(self.path_of(kernels))?;
        Ok(())
    }

    /// Whether [`mark`](Self::mark) was called with that name, in any process.
    #[cfg(feature = "cuda")]
    pub fn has_mark(&self, name: &str) -> bool {
        self.folder.join(name).exists()
    }

    #[cfg(feature = "cuda")]
    pub fn mark(&self, name: &str) -> io::Result<()> {
        self.create_folder()?;
        fs::write(self.folder.join(name), [])
    }

    fn create_folder(&self) -> io::Result<()> {
        if self.folder.is_dir() {
            return Ok(());
        }
        let root = self.folder.parent().expect("it was joined to the root");
        let mut others = own_entries(root, FOLDER_PREFIX);
        others.sort_by_cached_key(|folder| {
            Reverse(folder.metadata().and_then(|data| data.modified()).ok())
        });
        for unused in others.into_iter().skip(MAX_FOLDERS - 1) {
            _ = fs::remove_dir_all(unused);
        }
        fs::create_dir_all(&self.folder)
    }
}

#[cfg(test)]
mod gpu_tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_target_has_its_own_kernels_and_a_damaged_file_loses_only_its_own() {
        let root = tempfile::tempdir().unwrap();
        let [h100, t4] = ["H100", "T4"].map(|card| Store::within(root.path(), card));
        h100.save(b"first").unwrap();
        h100.save(b"second").unwrap();
        assert_eq!(t4.load(), b"");
        assert_eq!(h100.load().len(), "firstsecond".len());

        let damaged = h100.path_of(b"first");
        fs::write(&damaged, b"firsT").unwrap();
        assert_eq!(h100.load(), b"second");
        assert!(!damaged.exists());
    }

    #[test]
    #[cfg(unix)]
    fn the_folders_used_longest_ago_make_way_and_other_files_stay() {
        let root = tempfile::tempdir().unwrap();
        let foreign = root.path().join("kernels-of-mine");
        fs::create_dir(&foreign).unwrap();
        let store = |index: usize| Store::within(root.path(), &index.to_string());
        for index in 0..MAX_FOLDERS {
            store(index).save(b"kernel").unwrap();
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(index as u64);
            let folder = File::open(store(index).folder).unwrap();
            folder.set_modified(time).unwrap();
        }
        store(0).load();
        store(MAX_FOLDERS).save(b"kernel").unwrap();
        let is_gone = |&index: &usize| store(index).load().is_empty();
        assert_eq!(Vec::from_iter((0..=MAX_FOLDERS).filter(is_gone)), [1]);
        assert!(foreign.exists());
    }
}
