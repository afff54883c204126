//! The routes that lm-evaluation-harness expects of a remote tokenizer.

use axum::extract::{Request, State};
use axum::response::Response;
use furcate_core::json::Json;
use furcate_core::{Error, Input, Result, Token, check_request_tokens};
use furcate_engine::TaskContext;
use serde::{Deserialize, Serialize};

use crate::app::AppState;
use crate::error::ApiError;
use crate::wire::{self, TokenId, json_reply};

#[derive(Serialize)]
struct TokenizerInfo<'a> {
    eos_token: Option<String>,
    bos_token: Option<String>,
    chat_template: Option<&'a str>,
    model_max_length: usize,
}

#[derive(Deserialize)]
struct TokenizeRequest {
    prompt: String,
    add_special_tokens: Option<bool>,
}

#[derive(Serialize)]
struct TokenizeReply {
    count: usize,
    max_model_len: usize,
    tokens: Vec<Token>,
}

#[derive(Deserialize)]
struct DetokenizeRequest {
    tokens: Vec<TokenId>,
}

#[derive(Serialize)]
struct DetokenizeReply {
    prompt: String,
}

/// It has no body that could name a model, so it describes the first.
pub(crate) async fn tokenizer_info(State(app): AppState) -> Response {
    let context = app.services[0].context();
    let text_of = |token: Token| context.tokenizer().decode(&[token]).ok();
    json_reply(&TokenizerInfo {
        eos_token: context.end_tokens().first().copied().and_then(text_of),
        bos_token: context.start_token().and_then(text_of),
        chat_template: context.chat_template().map(|template| template.source()),
        model_max_length: context.model().info().context_length,
    })
}

pub(crate) async fn tokenize(State(app): AppState, request: Request) -> Result<Response, ApiError> {
    let reply = app.accept(request, |service, json, _admission| {
        Ok(json_reply(&encode(service.context(), json)?))
    });
    reply.await
}

pub(crate) async fn detokenize(
    State(app): AppState,
    request: Request,
) -> Result<Response, ApiError> {
    let reply = app.accept(request, |service, json, _admission| {
        Ok(json_reply(&decode(service.context(), json)?))
    });
    reply.await
}

fn encode(context: &TaskContext, json: &Json) -> Result<TokenizeReply> {
    json.refuse_unknown(&["model", "prompt", "add_special_tokens"])?;
    let request: TokenizeRequest = wire::read(json)?;
    let tokenizer = context.tokenizer();
    let max_tokens = context.limits().max_request_tokens;
    if tokenizer.is_far_longer(&request.prompt, max_tokens) {
        let message = format!("there are more than {max_tokens} tokens; split the text");
        return Err(Error::limit(message).within("prompt"));
    }
    let input = Input::from(request.prompt);
    let tokens = if request.add_special_tokens.unwrap_or(true) {
        input.encode_start(tokenizer)?
    } else {
        input.encode(tokenizer)?
    };
    Ok(TokenizeReply {
        count: tokens.len(),
        max_model_len: context.model().info().context_length,
        tokens,
    })
}

fn decode(context: &TaskContext, json: &Json) -> Result<DetokenizeReply> {
    json.refuse_unknown(&["model", "tokens"])?;
    let request: DetokenizeRequest = wire::read(json)?;
    let tokens: Vec<Token> = request.tokens.into_iter().map(|id| id.0).collect();
    check_tokens(context, &tokens).map_err(|error| error.within("tokens"))?;
    let prompt = context.tokenizer().decode(&tokens)?;
    Ok(DetokenizeReply { prompt })
}

fn check_tokens(context: &TaskContext, tokens: &[Token]) -> Result<()> {
    check_request_tokens(tokens.len(), context.limits().max_request_tokens)?;
    context.model().info().check_tokens(tokens.iter().copied())
}
