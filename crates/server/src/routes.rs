//! The routes, and what every request goes through.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{AUTHORIZATION, RETRY_AFTER};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use furcate_core::{Error, Result};
use furcate_engine::Handle;
use serde_json::json;
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::origin::{self, Exposure};
use crate::refusal::{Refusal, json_reply};
use crate::service::{Service, Shared};
use crate::{ServeOptions, Served, body, decisions, metrics, openai, system_one, tokenizer};

/// The server's routes, to [`nest`](Router::nest) in an application of your own. The options'
/// `generate`, `grace` and `allowed_hosts` play no part. The type is axum 0.8's, and stays so: a later axum would get
/// a function of its own.
pub fn router(handle: &Handle, options: &ServeOptions) -> Result<Router> {
    exposed_router(handle, options, Exposure::Nested)
}

pub(crate) fn exposed_router(
    handle: &Handle,
    options: &ServeOptions,
    exposure: Exposure,
) -> Result<Router> {
    let service = Arc::new(Service::new(handle, options, exposure)?);
    let refuse = |status, message| async move || Refusal::new(status, message);
    let no_route =
        "there is no such route; try /v1/systemone, /v1/completions or /v1/chat/completions";
    let wrong_method = "this route takes another method";
    let mut router = Router::new()
        .route("/v1/systemone", post(system_one::answer))
        .route("/v1/decisions", post(decisions::answer))
        .route("/v1/completions", post(openai::complete))
        .route("/v1/chat/completions", post(openai::chat))
        .route("/v1/responses", post(openai::respond))
        .route("/v1/models", get(models))
        .route("/tokenizer_info", get(tokenizer::info))
        .route("/tokenize", post(tokenizer::tokenize))
        .route("/detokenize", post(tokenizer::detokenize))
        .route("/health", get(async || json_reply(json!({"status": "ok"}))))
        .route("/metrics", get(metrics::page))
        .fallback(refuse(StatusCode::NOT_FOUND, no_route))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, wrong_method))
        .layer(from_fn_with_state(service.clone(), guard));
    if let Some(cors) = cors(&options.cors_origins)? {
        router = router.layer(cors);
    }
    Ok(router.with_state(service))
}

fn cors(origins: &[String]) -> Result<Option<CorsLayer>> {
    let allowed = if origins.is_empty() {
        return Ok(None);
    } else if origins.iter().any(|origin| origin == "*") {
        AllowOrigin::any()
    } else {
        let origins = origins.iter().map(|origin| {
            let value = HeaderValue::from_str(origin.trim_end_matches('/'))
                .ok()
                .filter(|_| origin.contains("://"));
            value.ok_or_else(|| {
                Error::input(format!(
                    "{origin:?} is no origin; write it as https://example.com, or *"
                ))
            })
        });
        AllowOrigin::list(origins.collect::<Result<Vec<_>>>()?)
    };
    let layer = CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET, Method::POST]);
    Ok(Some(
        layer
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([RETRY_AFTER]),
    ))
}

/// Checks the caller, words any refusal for its route, and counts the reply.
async fn guard(State(service): Shared, request: Request, next: Next) -> Response {
    // Where the router is nested, the matched path has a prefix, and the request's own has none.
    let (start, uri) = (Instant::now(), request.uri().clone());
    let is_known = request.extensions().get::<MatchedPath>().is_some();
    let route = if is_known { uri.path() } else { "other" };
    let key = service
        .options
        .api_key
        .as_ref()
        .filter(|_| route != "/health");
    let mut response =
        if let Err(message) = origin::check(&request, &service.options, service.exposure) {
            body::refuse(request, StatusCode::FORBIDDEN, message)
                .await
                .into_response()
        } else if key.is_some_and(|key| !holds_key(&request, key)) {
            let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
            body::refuse(request, StatusCode::UNAUTHORIZED, message)
                .await
                .into_response()
        } else {
            next.run(request).await
        };
    if let Some(refusal) = response.extensions_mut().remove::<Refusal>() {
        response = refusal.reply(route);
    }
    let served = Served {
        route,
        status: response.status().as_u16(),
        elapsed: start.elapsed(),
    };
    service.replies.count(&served);
    service
        .options
        .observer
        .iter()
        .for_each(|observer| observer(&served));
    service.outbox.hold(response)
}

fn holds_key(request: &Request, key: &str) -> bool {
    let credentials = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    credentials.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && given.trim().as_bytes().ct_eq(key.as_bytes()).into()
    })
}

async fn models(State(service): Shared) -> Response {
    let name = &service.model_name;
    // A checkpoint does not say when it came out, so this is the day that it was loaded.
    let loaded = time::UtcDateTime::from_unix_timestamp(service.started as i64)
        .map(|time| time.date().to_string());
    let for_openai =
        json!({"id": name, "object": "model", "created": service.started, "owned_by": "furcate"});
    let for_system_one = json!({
        "name": name,
        "description": "Served by furcate, under any model name.",
        "release_date": loaded.ok(),
    });
    json_reply(json!({"object": "list", "data": [for_openai], "models": [for_system_one]}))
}
