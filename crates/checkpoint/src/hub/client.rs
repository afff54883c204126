use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use furcate_core::{Error, Result};
use serde::Deserialize;
use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::cache;
use super::environment::{failed, is_plain_name, token, variable};
use super::retry::{Failure, Patience};
use crate::Progress;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A transfer is cut after this many seconds and goes on where it was, so a stalled one is noticed.
const TRANSFER_SECONDS: u64 = 60;
const MOST_REDIRECTS: usize = 10;

pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    id: String,
    token: Option<String>,
    /// A saved login expires, and the hub then refuses even public models. So it is left out.
    token_was_refused: Cell<bool>,
    /// By revision, as [`list`](Self::list) gave them.
    listings: RefCell<HashMap<String, Option<Vec<String>>>>,
    /// Whether a question is asked again. It is not if the cache has an answer.
    pub insists: bool,
}

pub(super) struct RemoteFile {
    pub commit: String,
    pub etag: String,
    pub name: String,
    pub size: u64,
}

/// What the hub says about a file.
pub(super) enum Lookup {
    Found(RemoteFile),
    /// The hub itself says that the commit has no such file.
    Absent,
    /// A 404 that could come from anywhere, such as a mirror or a proxy.
    NotFound,
}

impl Lookup {
    pub fn file(self) -> Option<RemoteFile> {
        match self {
            Self::Found(file) => Some(file),
            Self::Absent | Self::NotFound => None,
        }
    }
}

#[derive(Deserialize)]
struct Listing {
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl Client {
    pub fn new(id: &str) -> Self {
        #[allow(
            deprecated,
            reason = "rustls prefers AWS-LC, which takes minutes to build"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        let timeout = Duration::from_secs(seconds.unwrap_or(TRANSFER_SECONDS).clamp(1, 3600));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("furcate/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(timeout))
            .timeout_recv_body(Some(timeout));
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        Self {
            agent: config.build().into(),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            id: id.to_owned(),
            token: token(),
            token_was_refused: Cell::new(false),
            listings: RefCell::default(),
            insists: true,
        }
    }

    /// Asks about a file.
    pub fn find(&self, revision: &str, name: &str) -> Result<Lookup> {
        let url = self.url(revision, name);
        self.ask(|| {
            let response = self.send(Method::HEAD, &url, None)?;
            let header = |name: &str| response.headers().get(name)?.to_str().ok();
            let commit = header("x-repo-commit");
            if response.status() != StatusCode::NOT_FOUND {
                let etag = header("x-linked-etag").or(header("etag"));
                let size = header("x-linked-size").or(header("content-length"));
                let file = RemoteFile::new(name, commit, etag, size);
                return file
                    .map(Lookup::Found)
                    .ok_or_else(|| Failure::Lasting(odd(&url)));
            }
            if header("x-error-code") == Some("EntryNotFound") && commit.is_some() {
                return Ok(Lookup::Absent);
            }
            // Going on without a chat template that does exist would change every answer.
            if self.is_listed(revision, name) {
                return Err(Failure::passing(format_args!(
                    "status 404 for {name}, which it lists"
                )));
            }
            Ok(Lookup::NotFound)
        })
    }

    /// Some mirrors list nothing.
    fn is_listed(&self, revision: &str, name: &str) -> bool {
        let mut listings = self.listings.borrow_mut();
        let names = listings.entry(revision.to_owned());
        let names = names.or_insert_with(|| self.list(revision).ok().flatten());
        names.iter().flatten().any(|listed| listed == name)
    }

    /// The names of a revision's files. `None` if the hub says that there is no such revision.
    pub fn list(&self, revision: &str) -> Result<Option<Vec<String>>> {
        let revision = revision.replace('/', "%2F");
        let url = format!(
            "{}/api/models/{}/revision/{revision}",
            self.endpoint, self.id
        );
        let text = self.ask(|| {
            let response = self.send(Method::GET, &url, None)?;
            if response.status() == StatusCode::NOT_FOUND {
                return Ok(None);
            }
            response
                .into_body()
                .read_to_vec()
                .map(Some)
                .map_err(Failure::passing)
        })?;
        let Some(text) = text else { return Ok(None) };
        let Listing { siblings } = serde_json::from_slice(&text).map_err(|_| odd(&url))?;
        let names = siblings.into_iter().map(|sibling| sibling.rfilename);
        Ok(Some(
            names
                .filter(|name| name.split('/').all(is_plain_name))
                .collect(),
        ))
    }

    fn ask<T>(&self, question: impl Fn() -> Result<T, Failure>) -> Result<T> {
        let mut patience = Patience::default();
        let cause = loop {
            match question() {
                Ok(answer) => return Ok(answer),
                Err(Failure::Lasting(error)) => return Err(error),
                Err(Failure::Passing(cause, _)) if !self.insists => break cause,
                Err(Failure::Passing(cause, asked)) => match patience.wait(cause, asked) {
                    Ok(()) => {}
                    Err(cause) => break cause,
                },
            }
        };
        let (endpoint, id) = (&self.endpoint, &self.id);
        let remedy = "check the connection, try again later, or name a folder";
        Err(failed(format!(
            "cannot reach {endpoint} for {id}: {cause}; {remedy}"
        )))
    }

    /// Appends to `sink` until it has the file's first `end` bytes.
    pub fn download(
        &self,
        file: &RemoteFile,
        sink: &mut File,
        end: u64,
        progress: Progress,
    ) -> Result<()> {
        let mut done = sink
            .metadata()
            .map_err(|error| cache::unwritable(&file.name, &error))?
            .len();
        let mut patience = Patience::default();
        while done < end {
            let before = done;
            let mut write = |bytes: &[u8]| {
                sink.write_all(bytes)
                    .map_err(|error| cache::unwritable(&file.name, &error))?;
                done += bytes.len() as u64;
                progress(&file.name, done, file.size);
                Ok(())
            };
            let (cause, asked) = match self.transfer(file, before, end, &mut write) {
                Err(Failure::Lasting(error)) => return Err(error),
                _ if done > before => {
                    patience = Patience::default();
                    continue;
                }
                Ok(()) => ("the connection closed".to_owned(), None),
                Err(Failure::Passing(cause, asked)) => (cause, asked),
            };
            patience.wait(cause, asked).map_err(|cause| {
                failed(format!(
                    "the download of {} from {} stopped at {done} of {} bytes ({cause}); \
                     check the connection, and run the command again to go on from there",
                    file.name, self.id, file.size
                ))
            })?;
        }
        Ok(())
    }

    fn transfer(
        &self,
        file: &RemoteFile,
        start: u64,
        end: u64,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<(), Failure> {
        let range = (start > 0 || end < file.size).then(|| format!("bytes={start}-{}", end - 1));
        let response = self.send(
            Method::GET,
            &self.url(&file.commit, &file.name),
            range.as_deref(),
        )?;
        if response.status() == StatusCode::NOT_FOUND {
            return Err(Failure::passing("status 404"));
        }
        // A server that ignores the range starts at the beginning.
        let repeated = if response.status() == 206 { 0 } else { start };
        let mut body = response
            .into_body()
            .into_reader()
            .take(repeated + end - start);
        io::copy(&mut body.by_ref().take(repeated), &mut io::sink()).map_err(Failure::passing)?;
        let mut buffer = vec![0; 1 << 18];
        while let count @ 1.. = body.read(&mut buffer).map_err(Failure::passing)? {
            write(&buffer[..count]).map_err(Failure::Lasting)?;
        }
        Ok(())
    }

    /// Follows redirects, and gives the token to the endpoint alone. A 404 is a response too.
    fn send(
        &self,
        method: Method,
        url: &str,
        range: Option<&str>,
    ) -> Result<Response<Body>, Failure> {
        let mut place = url.to_owned();
        for _ in 0..MOST_REDIRECTS {
            let mut request = Request::builder()
                .method(&method)
                .uri(&place)
                .header("accept-encoding", "identity");
            let may_send_token =
                origin(&place) == origin(&self.endpoint) && !self.token_was_refused.get();
            let token = self.token.as_ref().filter(|_| may_send_token);
            if let Some(token) = token {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if let Some(range) = range {
                request = request.header("range", range);
            }
            let request = request.body(()).map_err(|_| Failure::Lasting(odd(url)))?;
            let response = self.agent.run(request).map_err(Failure::passing)?;
            let header = |name: &str| response.headers().get(name)?.to_str().ok();
            // A large file redirects to storage, and is described in the redirect.
            let is_described = method == Method::HEAD && header("x-linked-size").is_some();
            match (response.status().as_u16(), header("location")) {
                (300..=399, Some(next)) if !is_described => {
                    let base = if next.starts_with('/') {
                        origin(&place)
                    } else {
                        None
                    };
                    place = base.unwrap_or_default() + next;
                }
                (200..=399 | 404, _) => return Ok(response),
                (401, _) if token.is_some() => self.token_was_refused.set(true),
                (status @ (408 | 429 | 500..), _) => {
                    return Err(Failure::of_status(status, response.headers()));
                }
                (status, _) => return Err(Failure::Lasting(self.refusal(status))),
            }
        }
        let cause = format!("{url} redirects without end; check HF_ENDPOINT and any proxy");
        Err(Failure::Lasting(failed(cause)))
    }

    fn url(&self, revision: &str, name: &str) -> String {
        format!(
            "{}/{}/resolve/{}/{name}",
            self.endpoint,
            self.id,
            revision.replace('/', "%2F")
        )
    }

    fn refusal(&self, status: u16) -> Error {
        let remedy = match status {
            401 if self.token_was_refused.get() => {
                "it did not accept the token, so log in again, or check the id"
            }
            401 | 403 => {
                "check the id, set HF_TOKEN for a private or gated model, or name a folder"
            }
            _ => "try again later, or name a folder",
        };
        failed(format!(
            "Hugging Face refused {} with status {status}; {remedy}",
            self.id
        ))
    }
}

fn origin(url: &str) -> Option<String> {
    let url: Uri = url.parse().ok()?;
    Some(format!("{}://{}", url.scheme()?, url.authority()?))
}

fn odd(url: &str) -> Error {
    failed(format!(
        "{url} does not answer as Hugging Face does; check HF_ENDPOINT, HF_TOKEN and any proxy"
    ))
}

impl RemoteFile {
    fn new(
        name: &str,
        commit: Option<&str>,
        etag: Option<&str>,
        size: Option<&str>,
    ) -> Option<Self> {
        let (commit, etag) = (commit?, etag?.trim_start_matches("W/").trim_matches('"'));
        // Both become file names.
        (is_plain_name(commit) && is_plain_name(etag)).then_some(Self {
            commit: commit.to_owned(),
            etag: etag.to_owned(),
            name: name.to_owned(),
            size: size?.parse().ok()?,
        })
    }
}
