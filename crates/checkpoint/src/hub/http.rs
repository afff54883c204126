//! Sends one HTTP request to the hub: TLS, timeouts, redirects and the access token.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use furcate_core::Error;
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::environment::{access_token, variable};
use super::error::{download_error, unexpected_response};
use super::retry::{Failure, header};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A transfer is cut after this long and resumed where it was, so that a stalled one is noticed.
const DEFAULT_TRANSFER_SECONDS: u64 = 60;
const MAX_TRANSFER_SECONDS: u64 = 3600;
const MAX_REDIRECTS: usize = 10;

/// A connection for the requests about one repository.
pub(super) struct Connection {
    agent: Agent,
    pub endpoint: String,
    pub repository_id: String,
    token: Option<String>,
    /// A login expires, and the hub then refuses even public models. So a refused token is left out.
    token_was_refused: Cell<bool>,
}

impl Connection {
    pub fn new(repository_id: &str) -> Self {
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
        Self {
            agent: new_agent(),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            repository_id: repository_id.to_owned(),
            token: access_token(),
            token_was_refused: Cell::new(false),
        }
    }

    /// Follows redirects, and gives the token to the endpoint alone. A 404 is returned as a response.
    pub fn send(
        &self,
        method: Method,
        first_url: &str,
        range: Option<&str>,
    ) -> Result<Response<Body>, Failure> {
        let mut url = first_url.to_owned();
        for _ in 0..MAX_REDIRECTS {
            let mut request = Request::builder()
                .method(&method)
                .uri(&url)
                .header("accept-encoding", "identity");
            let token = self.token_for(&url);
            if let Some(token) = token {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if let Some(range) = range {
                request = request.header("range", range);
            }
            let Ok(request) = request.body(()) else {
                return Err(Failure::Permanent(unexpected_response(first_url)));
            };
            let response = self.agent.run(request).map_err(Failure::transient)?;
            let headers = response.headers();
            // A large file redirects to storage, and the redirect itself describes the file.
            let describes_file =
                method == Method::HEAD && header(headers, "x-linked-size").is_some();
            let status = response.status().as_u16();
            match (status, header(headers, "location")) {
                (300..=399, Some(location)) if !describes_file => url = resolve(&url, location),
                (200..=399 | 404, _) => return Ok(response),
                (401, _) if token.is_some() => self.token_was_refused.set(true),
                (408 | 429 | 500.., _) => return Err(Failure::transient_status(status, headers)),
                _ => return Err(Failure::Permanent(self.refusal(status))),
            }
        }
        Err(Failure::Permanent(download_error(format!(
            "{first_url} redirects without end; check HF_ENDPOINT and any proxy"
        ))))
    }

    fn token_for(&self, url: &str) -> Option<&str> {
        if origin(url) != origin(&self.endpoint) || self.token_was_refused.get() {
            return None;
        }
        self.token.as_deref()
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
        let id = &self.repository_id;
        download_error(format!(
            "Hugging Face refused {id} with status {status}; {remedy}"
        ))
    }
}

fn new_agent() -> Agent {
    #[allow(
        deprecated,
        reason = "rustls prefers AWS-LC, which takes minutes to build"
    )]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let transfer_seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT")
        .and_then(|seconds| seconds.parse().ok())
        .unwrap_or(DEFAULT_TRANSFER_SECONDS);
    let transfer_timeout = Duration::from_secs(transfer_seconds.clamp(1, MAX_TRANSFER_SECONDS));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("furcate/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_recv_response(Some(transfer_timeout))
        .timeout_recv_body(Some(transfer_timeout));
    config.build().into()
}

/// The URL that a redirect from `url` leads to.
fn resolve(url: &str, location: &str) -> String {
    if location.starts_with('/') {
        origin(url).unwrap_or_default() + location
    } else {
        location.to_owned()
    }
}

/// A URL's scheme, host and port.
fn origin(url: &str) -> Option<String> {
    let url: Uri = url.parse().ok()?;
    Some(format!("{}://{}", url.scheme()?, url.authority()?))
}
