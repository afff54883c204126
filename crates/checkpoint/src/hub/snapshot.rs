//! Downloads files into the cache's snapshot of one commit.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use furcate_core::{Error, Result};

use super::cache::{Cache, create_parent, files_below};
use super::client::{Client, FileStatus};
use super::error::download_error;
use super::remote_file::RemoteFile;
use crate::location::Progress;
use crate::tensors::safetensors;
use crate::{decision, files, gguf, retrieval};

/// A header's length is not known in advance, so this much is downloaded first.
const FIRST_HEADER_BYTES: u64 = 256 << 10;
/// Each further try downloads this many times as much.
const HEADER_GROWTH: u64 = 4;

pub(super) struct Snapshot<'a> {
    pub repository_id: &'a str,
    pub cache: &'a Cache,
    pub client: &'a Client,
    pub commit: &'a str,
    pub progress: Progress<'a>,
}

impl Snapshot<'_> {
    pub fn folder(&self) -> PathBuf {
        self.cache.snapshot_folder(self.commit)
    }

    /// Whether a file has been downloaded.
    pub fn has(&self, name: &str) -> bool {
        self.folder().join(name).exists()
    }

    /// Asks the hub about a file, unless the cache knows that there is none.
    pub fn look_up(&self, name: &str) -> Result<Option<RemoteFile>> {
        if self.cache.is_known_absent(self.commit, name) {
            return Ok(None);
        }
        let status = self.client.look_up(self.commit, name)?;
        // Python shares this record and never asks again, so only the hub's own word is recorded.
        if let FileStatus::Absent = status {
            self.cache.mark_absent(self.commit, name);
        }
        Ok(status.into_file())
    }

    /// Downloads a file unless it is there, and says whether the repository has it.
    pub fn download_if_exists(&self, name: &str) -> Result<bool> {
        if self.has(name) {
            return Ok(true);
        }
        let Some(file) = self.look_up(name)? else {
            return Ok(false);
        };
        self.download(&file)?;
        Ok(true)
    }

    pub fn download(&self, file: &RemoteFile) -> Result<()> {
        if let Some(mut partial) = self.cache.start_blob(file)? {
            self.client
                .download(file, &mut partial.file, file.size, self.progress)?;
            let is_intact = self.cache.finish_blob(file, partial)?;
            if !is_intact {
                return Err(download_error(format!(
                    "{} from {} arrived damaged; run the command again",
                    file.name, self.repository_id
                )));
            }
        }
        self.cache.link(self.commit, file)
    }

    /// Lets `check` see the folder as it will be, but with zeros after the headers of the `weights`.
    /// The bytes that this downloads stay in the cache, and the full download goes on from them.
    pub fn check_headers(
        &self,
        weights: &[RemoteFile],
        check: &dyn Fn(&Path) -> Result<()>,
    ) -> Result<()> {
        let unwritable = |error| self.cache.unwritable(&error);
        fs::create_dir_all(self.cache.folder()).map_err(unwritable)?;
        let temporary = tempfile::tempdir_in(self.cache.folder()).map_err(unwritable)?;
        let preview = temporary.path();
        self.copy_settings(preview)?;
        for file in weights {
            self.write_header_and_zeros(file, &preview.join(&file.name))?;
        }
        check(preview).map_err(|error| self.name_repository(&error, preview))
    }

    /// Copies what a loader reads beside the weights.
    fn copy_settings(&self, destination: &Path) -> Result<()> {
        let unwritable = |error| self.cache.unwritable(&error);
        let folder = self.folder();
        let mut companions = decision::companion_files(&folder)?;
        companions.extend(retrieval::companion_files(&folder));
        for name in files_below(&folder) {
            let is_setting =
                !name.contains('/') && (name.ends_with(".json") || name.ends_with(".jinja"));
            if is_setting || companions.contains(&name) {
                let copy = destination.join(&name);
                create_parent(&copy).map_err(unwritable)?;
                fs::copy(folder.join(&name), copy).map_err(unwritable)?;
            }
        }
        Ok(())
    }

    /// Writes a file of the right size that has the real header.
    fn write_header_and_zeros(&self, file: &RemoteFile, destination: &Path) -> Result<()> {
        let unwritable = |error| self.cache.unwritable(&error);
        let mut length = FIRST_HEADER_BYTES.min(file.size);
        loop {
            let source = self.download_start(file, length)?;
            let copy = copy_start(&source, destination, length).map_err(unwritable)?;
            if length == file.size || !ends_in_header(destination, length) {
                return copy.set_len(file.size).map_err(unwritable);
            }
            length = file.size.min(HEADER_GROWTH * length);
        }
    }

    /// Gives the path of a file that has at least the first `length` bytes of this one.
    fn download_start(&self, file: &RemoteFile, length: u64) -> Result<PathBuf> {
        if self.has(&file.name) {
            return Ok(self.folder().join(&file.name));
        }
        let Some(mut partial) = self.cache.start_blob(file)? else {
            return Ok(self.cache.blob_path(file));
        };
        let no_progress = |_: &str, _, _| {};
        self.client
            .download(file, &mut partial.file, length, &no_progress)?;
        Ok(partial.path)
    }

    /// Replaces the temporary folder in a message, which means nothing to the user.
    fn name_repository(&self, error: &Error, temporary: &Path) -> Error {
        let temporary = temporary.to_string_lossy();
        let message = error.to_string().replace(&*temporary, self.repository_id);
        let renamed = Error::new(error.kind(), message);
        match error.detail() {
            Some(detail) => renamed.with_detail(detail.clone()),
            None => renamed,
        }
    }
}

fn copy_start(source: &Path, destination: &Path, length: u64) -> io::Result<File> {
    create_parent(destination)?;
    let mut copy = File::create(destination)?;
    io::copy(&mut File::open(source)?.take(length), &mut copy)?;
    Ok(copy)
}

/// Whether a file of `length` bytes stops before its header does.
fn ends_in_header(path: &Path, length: u64) -> bool {
    if files::starts_as_gguf(path) {
        gguf::ends_in_header(path)
    } else {
        safetensors::ends_in_header(path, length)
    }
}
