//! Fills the cache's snapshot of one commit.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use furcate_core::{Error, Result};

use super::cache::{Cache, files_below};
use super::client::{Client, Lookup, RemoteFile};
use super::environment::failed;
use crate::{Progress, decision, files, gguf};

/// The bytes that are fetched for a header at first. Each further try takes four times as many.
const FIRST_BYTES: u64 = 256 << 10;

pub(super) struct Snapshot<'a> {
    pub id: &'a str,
    pub cache: &'a Cache,
    pub client: &'a Client,
    pub commit: &'a str,
    pub progress: Progress<'a>,
}

impl Snapshot<'_> {
    pub fn folder(&self) -> PathBuf {
        self.cache.snapshot(self.commit)
    }

    pub fn has(&self, name: &str) -> bool {
        self.folder().join(name).exists()
    }

    pub fn find(&self, name: &str) -> Result<Option<RemoteFile>> {
        if self.cache.is_known_absent(self.commit, name) {
            return Ok(None);
        }
        let lookup = self.client.find(self.commit, name)?;
        // Python shares this record, and never asks again.
        if let Lookup::Absent = lookup {
            self.cache.mark_absent(self.commit, name);
        }
        Ok(lookup.file())
    }

    /// Fetches a file unless it is there, and says whether the repository has it.
    pub fn get(&self, name: &str) -> Result<bool> {
        Ok(self.has(name)
            || self
                .find(name)?
                .map(|file| self.add(&file))
                .transpose()?
                .is_some())
    }

    pub fn add(&self, file: &RemoteFile) -> Result<()> {
        if let Some(mut partial) = self.cache.partial(file)? {
            self.client
                .download(file, &mut partial.file, file.size, self.progress)?;
            if !self.cache.keep(file, partial)? {
                let (name, id) = (&file.name, self.id);
                return Err(failed(format!(
                    "{name} from {id} arrived damaged; run the command again"
                )));
            }
        }
        self.cache.link(self.commit, file)
    }

    /// Lets `check` see the folder as it will be, but with zeros after the headers of the `weights`.
    /// The bytes that this fetches are kept.
    pub fn preview(
        &self,
        weights: &[RemoteFile],
        check: &dyn Fn(&Path) -> Result<()>,
    ) -> Result<()> {
        let unwritable = |error| self.cache.unwritable(&error);
        let folder = fs::create_dir_all(self.cache.folder())
            .and_then(|()| tempfile::tempdir_in(self.cache.folder()));
        let folder = folder.map_err(unwritable)?;
        let companions = decision::companions(&self.folder())?;
        let is_setting = |name: &str| name.ends_with(".json") || name.ends_with(".jinja");
        for name in files_below(&self.folder()) {
            if companions.contains(&name) || (!name.contains('/') && is_setting(&name)) {
                let copy = folder.path().join(&name);
                fs::create_dir_all(copy.parent().unwrap_or(folder.path()))
                    .and_then(|()| fs::copy(self.folder().join(&name), copy))
                    .map_err(unwritable)?;
            }
        }
        for file in weights {
            let (hollow, mut len) = (folder.path().join(&file.name), FIRST_BYTES.min(file.size));
            loop {
                let source = self.start_of(file, len)?;
                let copied =
                    fs::create_dir_all(hollow.parent().unwrap_or(folder.path())).and_then(|()| {
                        let mut copy = File::create(&hollow)?;
                        io::copy(&mut File::open(source)?.take(len), &mut copy).map(|_| copy)
                    });
                let copy = copied.map_err(unwritable)?;
                if len == file.size || !ends_in_header(&hollow, len) {
                    break copy.set_len(file.size).map_err(unwritable)?;
                }
                len = file.size.min(4 * len);
            }
        }
        check(folder.path()).map_err(|error| {
            let message = error
                .to_string()
                .replace(&*folder.path().to_string_lossy(), self.id);
            let renamed = Error::new(error.kind(), message);
            error
                .detail()
                .cloned()
                .into_iter()
                .fold(renamed, Error::with_detail)
        })
    }

    /// A file that has the first `len` bytes of this one.
    fn start_of(&self, file: &RemoteFile, len: u64) -> Result<PathBuf> {
        if self.has(&file.name) {
            return Ok(self.folder().join(&file.name));
        }
        let Some(mut partial) = self.cache.partial(file)? else {
            return Ok(self.cache.blob(file));
        };
        self.client
            .download(file, &mut partial.file, len, &|_, _, _| {})?;
        Ok(partial.path)
    }
}

fn ends_in_header(path: &Path, len: u64) -> bool {
    if files::starts_as_gguf(path) {
        return gguf::ends_in_header(path);
    }
    let mut start = [0; 8];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok()
        && (len - 8..=crate::tensors::MAX_HEADER_BYTES).contains(&u64::from_le_bytes(start))
}
