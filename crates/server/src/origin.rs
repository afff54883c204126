//! Keeps foreign web pages from using the server through a visitor's browser.
//!
//! A page can post to any address without asking, and the browser then sends its `Origin`. Or it
//! can point its own name at 127.0.0.1, and the browser then sends that name as the `Host`.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;

use crate::ServeOptions;

/// No web page can be served from these. Containers reach their host by the others.
const LOCAL_NAMES: [&str; 3] = [
    "localhost",
    "host.docker.internal",
    "host.containers.internal",
];

/// Who can reach the routes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exposure {
    Loopback,
    /// Other machines, by names that are not known here.
    Network,
    /// They are part of another application, which has its own names and pages.
    Nested,
}

/// Says why a request is refused.
pub(crate) fn check(
    request: &Request,
    options: &ServeOptions,
    exposure: Exposure,
) -> Result<(), &'static str> {
    let header = |name| {
        request
            .headers()
            .get(name)
            .map(|value| value.to_str().unwrap_or("?"))
    };
    let host = header(HOST).or(request.uri().authority().map(Authority::as_str));
    // Browsers always send one. Health checks often do not.
    let is_known_host = host.is_none_or(|host| is_known(host, &options.allowed_hosts));
    if exposure == Exposure::Loopback && !is_known_host {
        return Err("the server does not answer to this Host; use localhost, or allow the name");
    }
    let Some(origin) = header(ORIGIN) else {
        return Ok(());
    };
    let is_listed = options.cors_origins.iter().any(|allowed| {
        allowed == "*" || allowed.trim_end_matches('/').eq_ignore_ascii_case(origin)
    });
    let page_host = origin
        .strip_prefix("http://")
        .or(origin.strip_prefix("https://"));
    let is_own_page = page_host.is_some() && page_host == host;
    if is_listed || (is_own_page && (is_known_host || exposure == Exposure::Nested)) {
        return Ok(());
    }
    Err("pages from this Origin may not use the server; allow it as a CORS origin")
}

/// An address is always known, as no page can change what it stands for.
fn is_known(host: &str, allowed: &[String]) -> bool {
    let Some(name) = without_port(host) else {
        return false;
    };
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || LOCAL_NAMES.contains(&name.as_str())
        || name.ends_with(".localhost")
        || allowed
            .iter()
            .any(|allowed| allowed == "*" || without_port(allowed).as_ref() == Some(&name))
}

fn without_port(host: &str) -> Option<String> {
    let authority: Authority = host.parse().ok()?;
    Some(authority.host().trim_end_matches('.').to_lowercase())
}
