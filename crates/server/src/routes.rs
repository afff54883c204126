//! The table of routes.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{get, post};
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
use crate::{anthropic, decisions, metrics, models, openai, retrieval, system_one, tokenizer};

/// The server's routes, to [`nest`](Router::nest) in an application of your own. The options'
/// `generate`, `grace` and `allowed_hosts` play no part.
///
/// The type is axum 0.8's, and stays so: a later axum would get a function of its own.
pub fn router(handle: &Handle, options: &ServeOptions) -> Result<Router> {
    router_of(&Models::of_one(handle), options)
}

/// The same for several models.
pub fn router_of(models: &Models, options: &ServeOptions) -> Result<Router> {
    exposed_router(models, options, Exposure::Nested)
}

pub(crate) fn exposed_router(
    models: &Models,
    options: &ServeOptions,
    exposure: Exposure,
) -> Result<Router> {
    let app = Arc::new(App::new(models, options, exposure)?);
    let mut router = Router::new()
        .route("/v1/systemone", post(system_one::system_one))
        .route("/v1/decisions", post(decisions::decisions))
        .route("/v1/completions", post(openai::completions))
        .route("/v1/chat/completions", post(openai::chat_completions))
        .route("/v1/responses", post(openai::responses))
        .route("/v1/responses/input_tokens", post(openai::input_tokens))
        .route("/v1/messages", post(anthropic::messages))
        .route("/v1/messages/count_tokens", post(anthropic::count_tokens))
        .route("/v1/embeddings", post(retrieval::openai_embeddings))
        .route("/embed", post(retrieval::tei_embed))
        .route("/rerank", post(retrieval::rerank))
        .route("/v1/rerank", post(retrieval::rerank))
        .route("/v2/rerank", post(retrieval::rerank))
        .route("/v1/models", get(models::models))
        .route(MODEL_ROUTE, get(models::model))
        .route("/tokenizer_info", get(tokenizer::tokenizer_info))
        .route("/tokenize", post(tokenizer::tokenize))
        .route("/detokenize", post(tokenizer::detokenize))
        .route("/health", get(health))
        .route("/metrics", get(metrics::metrics))
        .fallback(no_such_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(app.clone(), guard));
    if let Some(cors) = cors_layer(&options.cors_origins)? {
        router = router.layer(cors);
    }
    Ok(router.with_state(app))
}

#[derive(Serialize)]
struct Health {
    status: &'static str,
}

async fn health() -> Response {
    json_reply(&Health { status: "ok" })
}

async fn no_such_route() -> ApiError {
    let message =
        "there is no such route; try /v1/systemone, /v1/completions or /v1/chat/completions";
    ApiError::new(StatusCode::NOT_FOUND, message)
}

async fn wrong_method() -> ApiError {
    let message = "this route takes another method";
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)
}
