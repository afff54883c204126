//! The hub's API for one repository: look a file up, list the files, and download one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;

use furcate_core::Result;
use serde::Deserialize;
use ureq::http::{Method, StatusCode};

use super::error::{download_error, unexpected_response, unwritable};
use super::http::Connection;
use super::remote_file::{RemoteFile, is_plain_name};
use super::retry::{Backoff, Failure, Transient, header};
use crate::location::Progress;

const DOWNLOAD_BUFFER_BYTES: usize = 256 << 10;

pub(super) struct Client {
    connection: Connection,
    /// The names of the files of each revision that [`Self::is_listed`] was asked about.
    listings: RefCell<HashMap<String, Vec<String>>>,
    /// Whether a lookup is tried again after a failure. It is not when the cache can serve instead.
    pub retries_lookups: bool,
}

/// The answer to a lookup.
pub(super) enum FileStatus {
    Found(RemoteFile),
    /// The hub itself says that the commit has no such file.
    Absent,
    /// A 404 that could come from anywhere, such as a mirror or a proxy.
    NotFound,
}

impl FileStatus {
    pub fn into_file(self) -> Option<RemoteFile> {
        match self {
            Self::Found(file) => Some(file),
            Self::Absent | Self::NotFound => None,
        }
    }
}

/// The reply of `/api/models`.
#[derive(Deserialize)]
struct Listing {
    siblings: Vec<ListedFile>,
}

#[derive(Deserialize)]
struct ListedFile {
    #[serde(rename = "rfilename")]
    name: String,
}

impl Client {
    pub fn new(repository_id: &str) -> Self {
        Self {
            connection: Connection::new(repository_id),
            listings: RefCell::default(),
            retries_lookups: true,
        }
    }

    pub fn look_up(&self, revision: &str, name: &str) -> Result<FileStatus> {
        self.with_retries(|| self.look_up_once(revision, name))
    }

    fn look_up_once(&self, revision: &str, name: &str) -> Result<FileStatus, Failure> {
        let url = self.file_url(revision, name);
        let response = self.connection.send(Method::HEAD, &url, None)?;
        let header = |name: &str| header(response.headers(), name);
        if response.status() != StatusCode::NOT_FOUND {
            return match RemoteFile::from_headers(name, header) {
                Some(file) => Ok(FileStatus::Found(file)),
                None => Err(Failure::Permanent(unexpected_response(&url))),
            };
        }
        if header("x-error-code") == Some("EntryNotFound") && header("x-repo-commit").is_some() {
            return Ok(FileStatus::Absent);
        }
        // Going on without a chat template that does exist would change every answer.
        if self.is_listed(revision, name) {
            let cause = format!("status 404 for {name}, which it lists");
            return Err(Failure::transient(cause));
        }
        Ok(FileStatus::NotFound)
    }

    /// A listing that fails counts as empty, because some mirrors have none.
    fn is_listed(&self, revision: &str, name: &str) -> bool {
        let mut listings = self.listings.borrow_mut();
        let names = listings
            .entry(revision.to_owned())
            .or_insert_with(|| self.list_files(revision).unwrap_or_default());
        names.iter().any(|listed| listed == name)
    }

    /// The names of a revision's files. A revision that does not exist has none.
    pub fn list_files(&self, revision: &str) -> Result<Vec<String>> {
        let url = format!(
            "{}/api/models/{}/revision/{}",
            self.connection.endpoint,
            self.connection.repository_id,
            escape_slashes(revision)
        );
        let body = self.with_retries(|| {
            let response = self.connection.send(Method::GET, &url, None)?;
            if response.status() == StatusCode::NOT_FOUND {
                return Ok(None);
            }
            let body = response.into_body().read_to_vec();
            body.map(Some).map_err(Failure::transient)
        })?;
        let Some(body) = body else {
            return Ok(Vec::new());
        };
        let listing: Listing =
            serde_json::from_slice(&body).map_err(|_| unexpected_response(&url))?;
        let names = listing.siblings.into_iter().map(|file| file.name);
        let safe_names = names.filter(|name| name.split('/').all(is_plain_name));
        Ok(safe_names.collect())
    }

    fn with_retries<T>(&self, attempt: impl Fn() -> Result<T, Failure>) -> Result<T> {
        let mut backoff = Backoff::default();
        let cause = loop {
            let failure = match attempt() {
                Ok(answer) => return Ok(answer),
                Err(Failure::Permanent(error)) => return Err(error),
                Err(Failure::Transient(failure)) => failure,
            };
            if !self.retries_lookups {
                break failure.cause;
            }
            if let Err(cause) = backoff.wait(failure) {
                break cause;
            }
        };
        Err(download_error(format!(
            "cannot reach {} for {}: {cause}; \
             check the connection, try again later, or name a folder",
            self.connection.endpoint, self.connection.repository_id
        )))
    }

    /// Appends to `destination` until it has the file's first `end` bytes.
    pub fn download(
        &self,
        file: &RemoteFile,
        destination: &mut File,
        end: u64,
        progress: Progress,
    ) -> Result<()> {
        let unwritable = |error| unwritable(&file.name, &error);
        let mut downloaded = destination.metadata().map_err(unwritable)?.len();
        let mut backoff = Backoff::default();
        while downloaded < end {
            let start = downloaded;
            let outcome = self.transfer(file, start..end, &mut |bytes| {
                destination.write_all(bytes).map_err(unwritable)?;
                downloaded += bytes.len() as u64;
                progress(&file.name, downloaded, file.size);
                Ok(())
            });
            let failure = match outcome {
                Err(Failure::Permanent(error)) => return Err(error),
                Err(Failure::Transient(failure)) => failure,
                Ok(()) => Transient::new("the connection closed"),
            };
            // Only the tries that bring no byte count against the limit.
            if downloaded > start {
                backoff = Backoff::default();
            } else if let Err(cause) = backoff.wait(failure) {
                return Err(download_error(format!(
                    "the download of {} from {} stopped at {downloaded} of {} bytes ({cause}); \
                     check the connection, and run the command again to go on from there",
                    file.name, self.connection.repository_id, file.size
                )));
            }
        }
        Ok(())
    }

    /// Makes one request for a range of a file, and passes on as much of it as arrives.
    fn transfer(
        &self,
        file: &RemoteFile,
        range: Range<u64>,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<(), Failure> {
        let is_part = range.start > 0 || range.end < file.size;
        let range_header = is_part.then(|| format!("bytes={}-{}", range.start, range.end - 1));
        let url = self.file_url(&file.commit, &file.name);
        let connection = &self.connection;
        let response = connection.send(Method::GET, &url, range_header.as_deref())?;
        let skipped_bytes = match response.status() {
            StatusCode::NOT_FOUND => return Err(Failure::transient("status 404")),
            StatusCode::PARTIAL_CONTENT => 0,
            // A server that ignores the range starts at the beginning.
            _ => range.start,
        };
        let reader = response.into_body().into_reader();
        let mut body = reader.take(skipped_bytes + range.end - range.start);
        let mut skipped = body.by_ref().take(skipped_bytes);
        io::copy(&mut skipped, &mut io::sink()).map_err(Failure::transient)?;
        let mut buffer = vec![0; DOWNLOAD_BUFFER_BYTES];
        loop {
            let count = body.read(&mut buffer).map_err(Failure::transient)?;
            if count == 0 {
                return Ok(());
            }
            write(&buffer[..count]).map_err(Failure::Permanent)?;
        }
    }

    fn file_url(&self, revision: &str, name: &str) -> String {
        format!(
            "{}/{}/resolve/{}/{name}",
            self.connection.endpoint,
            self.connection.repository_id,
            escape_slashes(revision)
        )
    }
}

/// A revision such as `refs/pr/1` is one component of a URL.
fn escape_slashes(revision: &str) -> String {
    revision.replace('/', "%2F")
}
