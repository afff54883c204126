use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use furcate_core::{Error, ErrorKind, Result};
use serde_json::Value;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

/// A server to measure.
#[derive(Clone)]
#[non_exhaustive]
pub struct Remote {
    /// Its root, with or without `/v1`.
    pub url: String,
    /// The model to ask for. By default, the first that it lists.
    pub model: Option<String>,
    /// Is sent as `Authorization: Bearer`.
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
        // A proxy would be timed too.
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .http_status_as_error(false);
        Self {
            agent: config
                .timeout_connect(Some(Duration::from_secs(10)))
                .build()
                .into(),
            root: remote
                .url
                .trim_end_matches('/')
                .trim_end_matches("/v1")
                .to_owned(),
            authorization: remote.api_key.as_ref().map(|key| format!("Bearer {key}")),
        }
    }

    /// Posts `body`, or without one gets the route. Any status but 200 is an error.
    pub fn call(&self, route: &str, body: Option<&Value>) -> Result<Response<Body>> {
        let request = ureq::http::Request::builder().uri(format!("{}{route}", self.root));
        let request = self.authorization.iter().fold(request, |request, value| {
            request.header("authorization", value)
        });
        let sent = match body {
            Some(body) => request
                .method("POST")
                .header("content-type", "application/json")
                .body(body.to_string())
                .map(|request| self.agent.run(request)),
            None => request.body(()).map(|request| self.agent.run(request)),
        };
        let failed = |error: &dyn fmt::Display| {
            self.failed(
                route,
                format_args!("{error}; check the URL, and that the server runs"),
            )
        };
        let mut response = sent
            .map_err(|error| failed(&error))?
            .map_err(|error| failed(&error))?;
        if response.status() != 200 {
            let text: String = response
                .body_mut()
                .read_to_string()
                .unwrap_or_default()
                .chars()
                .take(400)
                .collect();
            return Err(self.failed(
                route,
                format_args!("status {}: {text}", response.status().as_u16()),
            ));
        }
        Ok(response)
    }

    pub fn json(&self, route: &str, response: &mut Response<Body>) -> Result<Value> {
        serde_json::from_reader(std::io::BufReader::new(response.body_mut().as_reader()))
            .map_err(|error| self.failed(route, format_args!("the reply is no JSON ({error})")))
    }

    pub fn failed(&self, route: &str, cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Io, format!("{}{route}: {cause}", self.root))
    }
}
