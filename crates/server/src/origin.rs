//! Keeps foreign web pages from using the server through a visitor's browser.
//!
//! A page can post to any address without asking, and the browser then sends its `Origin`. Or it
//! can point its own name at 127.0.0.1 (DNS rebinding), and the browser then sends that name as
//! the `Host`.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{HOST, ORIGIN, RETRY_AFTER};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method};
use furcate_core::{Error, Result};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::options::ServeOptions;

/// No foreign page can be served from these. Containers reach their host by the last two.
const LOCAL_NAMES: [&str; 3] = [
    "localhost",
    "host.docker.internal",
    "host.containers.internal",
];
/// In the options' lists, this stands for any origin or host.
const ANY: &str = "*";

/// Who can reach the routes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exposure {
    Loopback,
    /// Other machines, by names that are not known here.
    Network,
    /// They are part of another application, which has its own names and pages.
    Nested,
}

/// The error says why the request is refused.
pub(crate) fn check(
    request: &Request,
    options: &ServeOptions,
    exposure: Exposure,
) -> Result<(), &'static str> {
    let host = header(request, HOST).or(request.uri().authority().map(Authority::as_str));
    // Browsers always name a host. Health checks often do not.
    let is_known_host = host.is_none_or(|host| is_known(host, &options.allowed_hosts));
    if exposure == Exposure::Loopback && !is_known_host {
        return Err("the server does not answer to this Host; use localhost, or allow the name");
    }
    let Some(origin) = header(request, ORIGIN) else {
        return Ok(());
    };
    let is_listed = options.cors_origins.iter().any(|allowed| {
        allowed == ANY || allowed.trim_end_matches('/').eq_ignore_ascii_case(origin)
    });
    let page_host = origin
        .strip_prefix("http://")
        .or(origin.strip_prefix("https://"));
    let is_same_origin = page_host.is_some() && page_host == host;
    let is_trusted_host = is_known_host || exposure == Exposure::Nested;
    if is_listed || (is_same_origin && is_trusted_host) {
        return Ok(());
    }
    if is_same_origin {
        return Err(
            "the server's page does not work under this name; open it by its address, or allow the Host",
        );
    }
    Err("pages from this Origin may not use the server; allow it as a CORS origin")
}

/// A value that is not ASCII becomes one that matches no name, so that it does not pass as absent.
fn header(request: &Request, name: HeaderName) -> Option<&str> {
    let value = request.headers().get(name)?;
    Some(value.to_str().unwrap_or("?"))
}

/// An address is always known, as no page can change what it stands for.
fn is_known(host: &str, allowed_hosts: &[String]) -> bool {
    let Some(name) = without_port(host) else {
        return false;
    };
    let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let is_local = LOCAL_NAMES.contains(&name.as_str()) || name.ends_with(".localhost");
    let is_allowed = allowed_hosts
        .iter()
        .any(|allowed| allowed == ANY || without_port(allowed).as_ref() == Some(&name));
    is_address || is_local || is_allowed
}

fn without_port(host: &str) -> Option<String> {
    let authority: Authority = host.parse().ok()?;
    Some(authority.host().trim_end_matches('.').to_lowercase())
}

/// The layer that lets the pages of `origins` read replies. `None` if there are none.
pub(crate) fn cors_layer(origins: &[String]) -> Result<Option<CorsLayer>> {
    if origins.is_empty() {
        return Ok(None);
    }
    let allowed = if origins.iter().any(|origin| origin == ANY) {
        AllowOrigin::any()
    } else {
        let values = origins.iter().map(|origin| as_browsers_send(origin));
        AllowOrigin::list(values.collect::<Result<Vec<_>>>()?)
    };
    let layer = CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([RETRY_AFTER]);
    Ok(Some(layer))
}

/// The layer compares bytes, and a browser sends an origin in lower case, without a last slash.
fn as_browsers_send(origin: &str) -> Result<HeaderValue> {
    let normalised = origin.trim_end_matches('/').to_ascii_lowercase();
    match HeaderValue::from_str(&normalised) {
        Ok(value) if origin.contains("://") => Ok(value),
        _ => Err(Error::input(format!(
            "{origin:?} is no origin; write it as https://example.com, or *"
        ))),
    }
}

#[test]
fn an_allowed_origin_matches_however_it_was_typed() {
    let origin = as_browsers_send("https://App.Example/").unwrap();
    assert_eq!(origin, "https://app.example");
    assert!(as_browsers_send("app.example").is_err());
}
