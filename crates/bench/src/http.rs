//! A small HTTP client, for the benchmarks that go through a server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use furcate_core::{Error, ErrorKind, Result};
use serde_json::Value;
use ureq::http::{Request, Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of an error's body is quoted.
const QUOTED_CHARS: usize = 400;

/// A server to measure.
#[derive(Clone)]
#[non_exhaustive]
pub struct Remote {
    /// Its root, with or without `/v1`.
    pub url: String,
    /// The model to ask for. By default, the first that it lists.
    pub model: Option<String>,
    /// The key that is sent as `Authorization: Bearer`.
    pub api_key: Option<String>,
}

impl Remote {
    /// A server without a key.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            model: None,
            api_key: None,
        }
    }
}

/// Leaves the key out.
impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote")
            .field("url", &self.url)
            .finish_non_exhaustive()
    }
}

pub(crate) struct Client {
    agent: Agent,
    pub root: String,
    authorization: Option<String>,
}

impl Client {
    pub fn new(remote: &Remote) -> Self {
        #[allow(
            deprecated,
            reason = "rustls prefers AWS-LC, which takes minutes to build"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            // A proxy would be timed too.
            .proxy(None)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .build();
        let root = remote.url.trim_end_matches('/').trim_end_matches("/v1");
        Self {
            agent: config.into(),
            root: root.to_owned(),
            authorization: remote.api_key.as_ref().map(|key| format!("Bearer {key}")),
        }
    }

    /// Any status but 200 is an error.
    pub fn get(&self, route: &str) -> Result<Response<Body>> {
        self.send(route, Request::get(self.url(route)), ())
    }

    /// Any status but 200 is an error.
    pub fn post(&self, route: &str, body: &Value) -> Result<Response<Body>> {
        let request = Request::post(self.url(route)).header("content-type", "application/json");
        self.send(route, request, body.to_string())
    }

    /// Posts `body`, and reads the reply.
    pub fn post_for_json(&self, route: &str, body: &Value) -> Result<Value> {
        self.read_json(route, &mut self.post(route, body)?)
    }

    pub fn read_json(&self, route: &str, response: &mut Response<Body>) -> Result<Value> {
        let reader = std::io::BufReader::new(response.body_mut().as_reader());
        serde_json::from_reader(reader)
            .map_err(|error| self.error(route, &format_args!("the reply is no JSON ({error})")))
    }

    pub fn error(&self, route: &str, cause: &dyn fmt::Display) -> Error {
        Error::new(ErrorKind::Io, format!("{}: {cause}", self.url(route)))
    }

    fn url(&self, route: &str) -> String {
        format!("{}{route}", self.root)
    }

    fn send(
        &self,
        route: &str,
        mut request: ureq::http::request::Builder,
        body: impl AsSendBody,
    ) -> Result<Response<Body>> {
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let no_reply = |cause: &dyn fmt::Display| {
            let advice = "check the URL, and that the server runs";
            self.error(route, &format_args!("{cause}; {advice}"))
        };
        let request = request.body(body).map_err(|error| no_reply(&error))?;
        let mut response = self.agent.run(request).map_err(|error| no_reply(&error))?;
        if response.status() != StatusCode::OK {
            let status = response.status().as_u16();
            let text = response.body_mut().read_to_string().unwrap_or_default();
            let quoted: String = text.chars().take(QUOTED_CHARS).collect();
            return Err(self.error(route, &format_args!("status {status}: {quoted}")));
        }
        Ok(response)
    }
}
