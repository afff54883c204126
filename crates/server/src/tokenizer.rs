//! What lm-evaluation-harness asks of a remote tokenizer.

use axum::extract::{Request, State};
use axum::response::Response;
use furcate_core::json::Json;
use furcate_core::{Error, Input, Model, Token};
use serde_json::json;

use crate::refusal::{Refusal, json_reply};
use crate::routes::Shared;

pub(crate) async fn info(State(service): Shared) -> Response {
    let checkpoint = service.engine.checkpoint();
    let spelled = |token: Option<Token>| checkpoint.tokenizer().decode(&[token?]).ok();
    json_reply(json!({
        "eos_token": spelled(checkpoint.end_tokens().first().copied()),
        "bos_token": spelled(checkpoint.start_token()),
        "chat_template": checkpoint.chat_template().map(|template| template.source()),
        "model_max_length": service.engine.model().info().context_length,
    }))
}

pub(crate) async fn tokenize(
    State(service): Shared,
    request: Request,
) -> Result<Response, Refusal> {
    let reply = service.accept(request, |service, json, _ticket| {
        json.refuse_unknown(&["model", "prompt", "add_special_tokens"])?;
        let (engine, text) = (&service.engine, json.required("prompt", Json::as_str)?);
        let (tokenizer, most) = (engine.checkpoint().tokenizer(), engine.limits().max_request_tokens);
        if tokenizer.is_far_longer(text, most) {
            return Err(Error::limit(format!("there are more than {most} tokens; split the text")).within("prompt"));
        }
        let tokens = match json.optional("add_special_tokens", |on| on.to("true or false"))? {
            Some(false) => Input::from(text).encode(tokenizer)?,
            _ => Input::from(text).encode_start(tokenizer)?,
        };
        Ok(json_reply(json!({"count": tokens.len(), "max_model_len": engine.model().info().context_length, "tokens": tokens})))
    });
    reply.await
}

pub(crate) async fn detokenize(
    State(service): Shared,
    request: Request,
) -> Result<Response, Refusal> {
    let reply = service.accept(request, |service, json, _ticket| {
        json.refuse_unknown(&["model", "tokens"])?;
        let tokens = json.required("tokens", |tokens| {
            let tokens: Vec<Token> = tokens.each(|id| id.to("a token id"))?;
            furcate_core::check_request_tokens(
                tokens.len(),
                service.engine.limits().max_request_tokens,
            )?;
            service.engine.model().info().check_tokens(tokens.iter().copied()).map(|()| tokens)
        })?;
        Ok(json_reply(json!({"prompt": service.engine.checkpoint().tokenizer().decode(&tokens)?})))
    });
    reply.await
}
