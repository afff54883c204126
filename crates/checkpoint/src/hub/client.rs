use std::fs::File;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use furcate_core::{Error, Result};
use sha2::{Digest, Sha256};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, RequestBuilder};

use super::cache;
use super::environment::{failed, is_plain_name, variable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A transfer is cut after this long and goes on where it was, so a stalled one is noticed.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);
/// How many transfers in a row may bring nothing new.
const ATTEMPTS: usize = 3;

pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    id: String,
    token: Option<String>,
}

pub(super) struct RemoteFile {
    pub commit: String,
    pub etag: String,
    name: String,
    size: u64,
}

impl Client {
    pub fn new(id: &str) -> Self {
        #[allow(deprecated, reason = "rustls prefers AWS-LC, which takes minutes to build")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("furcate/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(TRANSFER_TIMEOUT))
            .timeout_recv_body(Some(TRANSFER_TIMEOUT));
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let saved = || std::fs::read_to_string(cache::home()?.join("token")).ok();
        Self {
            agent: config.build().into(),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            id: id.to_owned(),
            token: variable("HF_TOKEN").or_else(saved).map(|token| token.trim().to_owned()),
        }
    }

    /// Asks about a file. `None` if the hub says that there is none.
    pub fn find(&self, revision: &str, name: &str) -> Result<Option<RemoteFile>> {
        let mut url = self.url(revision, name);
        for _ in 0..5 {
            let request = self.signed(self.agent.head(&url)).config().max_redirects(0).build();
            let response = request.call().map_err(|error| {
                let (endpoint, id) = (&self.endpoint, &self.id);
                let remedy = "check the connection, or name a folder";
                failed(format!("cannot reach {endpoint} for {id}: {error}; {remedy}"))
                    .with_source(error)
            })?;
            let header = |name: &str| response.headers().get(name)?.to_str().ok();
            match (response.status().as_u16(), header("location")) {
                (300..400, Some(path)) if path.starts_with('/') => {
                    url = format!("{}{path}", self.endpoint)
                }
                // A large file redirects to storage, and is described here.
                (200..400, _) => {
                    let etag = header("x-linked-etag").or(header("etag"));
                    let size = header("x-linked-size").or(header("content-length"));
                    let file = RemoteFile::new(name, header("x-repo-commit"), etag, size);
                    let odd = || {
                        failed(format!(
                            "{url} does not answer as Hugging Face does; \
                             check HF_ENDPOINT and any proxy"
                        ))
                    };
                    return file.map(Some).ok_or_else(odd);
                }
                (404, _) => return Ok(None),
                (status, _) => return Err(self.refusal(status)),
            }
        }
        Err(failed(format!("{url} redirects without end; check HF_ENDPOINT and any proxy")))
    }

    /// Writes the whole file to `sink`, and checks it.
    pub fn download(
        &self,
        file: &RemoteFile,
        sink: &mut File,
        progress: &dyn Fn(&str, u64, u64),
    ) -> Result<()> {
        let mut done = 0;
        let (mut digest, mut buffer, mut idle) = (Sha256::new(), vec![0; 1 << 18], 0);
        while done < file.size {
            idle += 1;
            let cause = match self.transfer(file, done)? {
                Err(cause) => cause,
                Ok(mut body) => loop {
                    let bytes = match body.read(&mut buffer) {
                        Ok(0) => break "the connection closed".to_owned(),
                        Ok(count) => &buffer[..count],
                        Err(error) => break error.to_string(),
                    };
                    sink.write_all(bytes).map_err(|error| cache::unwritable(&file.name, &error))?;
                    digest.update(bytes);
                    (done, idle) = (done + bytes.len() as u64, 0);
                    progress(&file.name, done, file.size);
                },
            };
            if idle == ATTEMPTS {
                return Err(failed(format!(
                    "the download of {} from {} stopped at {} of {} bytes ({cause}); \
                     check the connection, and run the command again",
                    file.name, self.id, done, file.size
                )));
            }
        }
        // A large file's tag is its SHA-256.
        let corrupt = file.etag.len() == 64 && file.etag != format!("{:x}", digest.finalize());
        if corrupt || done != file.size {
            return Err(failed(format!(
                "{} from {} arrived damaged; run the command again",
                file.name, self.id
            )));
        }
        Ok(())
    }

    /// The file from `start` on. The inner error is one that may pass.
    fn transfer(&self, file: &RemoteFile, start: u64) -> Result<Result<impl Read + use<>, String>> {
        let mut request = self.signed(self.agent.get(self.url(&file.commit, &file.name)));
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        Ok(match request.call().map(|response| (response.status().as_u16(), response)) {
            Ok((200, _)) if start > 0 => Err("the server cannot continue a transfer".to_owned()),
            Ok((200 | 206, response)) => Ok(response.into_body().into_reader()),
            Ok((status @ 500.., _)) => Err(format!("status {status}")),
            Ok((status, _)) => return Err(self.refusal(status)),
            Err(error) => Err(error.to_string()),
        })
    }

    fn url(&self, revision: &str, name: &str) -> String {
        format!("{}/{}/resolve/{}/{name}", self.endpoint, self.id, revision.replace('/', "%2F"))
    }

    fn signed(&self, request: RequestBuilder<WithoutBody>) -> RequestBuilder<WithoutBody> {
        let request = request.header("accept-encoding", "identity");
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    fn refusal(&self, status: u16) -> Error {
        let remedy = match status {
            401 | 403 => {
                "check the id, set HF_TOKEN for a private or gated model, or name a folder"
            }
            _ => "try again later, or name a folder",
        };
        failed(format!("Hugging Face refused {} with status {status}; {remedy}", self.id))
    }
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
