//! The table of routes.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use furcate_core::Result;
use furcate_engine::Handle;
use serde::Serialize;

use crate::app::App;
use crate::error::ApiError;
use crate::guard::{MODEL_ROUTE, guard};
use crate::options::ServeOptions;
use crate::origin::{Exposure, cors_layer};
use crate::served_models::Models;
use crate::wire::json_reply;
use crate::{
    anthropic, decisions, metrics, models, openai, page, retrieval, system_one, tokenizer,
};

/// The server's routes, to [`nest`](Router::nest) in an application of your own. The options'
/// `generate`, `grace` and `allowed_hosts` play no part.
///
/// The type is axum 0.8's, and stays so: a later axum would get a function of its own.
pub fn router(handle: &Handle, options: &ServeOptions) -> Result<Router> {
    exposed_router(&Models::of_one(handle), options, Exposure::Nested)
}

pub(crate) fn exposed_router(
    models: &Models,
    options: &ServeOptions,
    exposure: Exposure,
) -> Result<Router> {
    let app = Arc::new(App::new(models, options, exposure)?);
    let routes = routes(exposure);
    let paths = Vec::from_iter(routes.iter().map(|(path, _)| *path));
    let no_such_route =
        format!("there is no such route; these are: {}", paths.join(", ")).replace("{*id}", "{id}");
    let add = |router: Router<_>, (path, handler)| router.route(path, handler);
    let mut router = routes
        .into_iter()
        .fold(Router::new(), add)
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, no_such_route))
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(app.clone(), guard));
    if let Some(cors) = cors_layer(&options.cors_origins)? {
        router = router.layer(cors);
    }
    Ok(router.with_state(app))
}

fn routes(exposure: Exposure) -> Vec<(&'static str, MethodRouter<Arc<App>>)> {
    let mut routes = vec![
        ("/v1/systemone", post(system_one::system_one)),
        ("/v1/decisions", post(decisions::decisions)),
        ("/v1/completions", post(openai::completions)),
        ("/v1/chat/completions", post(openai::chat_completions)),
        ("/v1/responses", post(openai::responses)),
        ("/v1/responses/input_tokens", post(openai::input_tokens)),
        ("/v1/messages", post(anthropic::messages)),
        ("/v1/messages/count_tokens", post(anthropic::count_tokens)),
        ("/v1/embeddings", post(retrieval::openai_embeddings)),
        ("/embed", post(retrieval::tei_embed)),
        ("/rerank", post(retrieval::rerank)),
        ("/v1/rerank", post(retrieval::rerank)),
        ("/v2/rerank", post(retrieval::rerank)),
        ("/v1/models", get(models::models)),
        (MODEL_ROUTE, get(models::model)),
        ("/tokenizer_info", get(tokenizer::tokenizer_info)),
        ("/tokenize", post(tokenizer::tokenize)),
        ("/detokenize", post(tokenizer::detokenize)),
        ("/health", get(health)),
        ("/metrics", get(metrics::metrics)),
    ];
    // An application that takes the routes in has a root and a description of its own.
    if exposure != Exposure::Nested {
        routes.push(("/", get(page::page)));
        routes.push(("/openapi.json", get(page::openapi)));
    }
    routes
}

#[derive(Serialize)]
struct Health {
    status: &'static str,
}

async fn health() -> Response {
    json_reply(&Health { status: "ok" })
}

async fn wrong_method() -> ApiError {
    let message = "this route takes another method";
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)
}
