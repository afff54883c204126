//! What lm-evaluation-harness asks of a remote tokenizer.

use axum::extract::{Request, State};
use axum::response::Response;
use furcate_core::json::Json;
use furcate_core::{Error, Input, Token};
use serde_json::json;

use crate::refusal::{Refusal, json_reply};
use crate::service::Shared;

pub(crate) async fn info(State(service): Shared) -> Response {
    let context = service.context();
    let spelled = |token: Option<Token>| context.tokenizer().decode(&[token?]).ok();
    json_reply(json!({
        "eos_token": spelled(context.end_tokens().first().copied()),
        "bos_token": spelled(context.start_token()),
        "chat_template": context.chat_template().map(|template| template.source()),
        "model_max_length": service.context().model().info().context_length,
    }))
}

pub(crate) async fn tokenize(
    State(service): Shared,
    request: Request,
) -> Result<Response, Refusal> {
    let reply = service.accept(request, |service, json, _admission| {
        json.refuse_unknown(&["model", "prompt", "add_special_tokens"])?;
        let (context, text) = (service.context(), json.required("prompt", Json::as_str)?);
        let (tokenizer, most) = (context.tokenizer(), context.limits().max_request_tokens);
        if tokenizer.is_far_longer(text, most) {
            let message = format!("there are more than {most} tokens; split the text");
            return Err(Error::limit(message).within("prompt"));
        }
        let tokens = match json.optional("add_special_tokens", |on| on.to("true or false"))? {
            Some(false) => Input::from(text).encode(tokenizer)?,
            _ => Input::from(text).encode_start(tokenizer)?,
        };
        let length = context.model().info().context_length;
        Ok(json_reply(
            json!({"count": tokens.len(), "max_model_len": length, "tokens": tokens}),
        ))
    });
    reply.await
}

pub(crate) async fn detokenize(
    State(service): Shared,
    request: Request,
) -> Result<Response, Refusal> {
    let reply = service.accept(request, |service, json, _admission| {
        json.refuse_unknown(&["model", "tokens"])?;
        let tokens = json.required("tokens", |tokens| {
            let tokens: Vec<Token> = tokens.each(|id| id.to("a token id"))?;
            furcate_core::check_request_tokens(
                tokens.len(),
                service.context().limits().max_request_tokens,
            )?;
            service
                .context()
                .model()
                .info()
                .check_tokens(tokens.iter().copied())
                .map(|()| tokens)
        })?;
        Ok(json_reply(
            json!({"prompt": service.context().tokenizer().decode(&tokens)?}),
        ))
    });
    reply.await
}
