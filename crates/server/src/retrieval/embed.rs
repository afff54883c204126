//! OpenAI's `/v1/embeddings`, and TEI's `/embed`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use furcate_core::json::Json;
use furcate_core::{Error, Input, Prompt, Result, Token};
use furcate_engine::{EmbedBatch, EmbedRequest, Embedding, TaskContext, Ticket};
use serde::{Deserialize, Serialize};

use super::{asks_to_truncate, note_ignored, with_remedy};
use crate::app::{App, AppState};
use crate::error::ApiError;
use crate::queue::Admission;
use crate::service::{Purpose, Service};
use crate::wire::{self, json_reply};

/// OpenAI's limit.
const MAX_INPUTS: usize = 2048;
const PARAMETERS: [&str; 7] = [
    "input",
    "inputs",
    "dimensions",
    "encoding_format",
    "prompt_name",
    "normalize",
    "trust_token_ids",
];
/// In a smaller vocabulary than this, another tokenizer's ids are out of range, which shows anyway.
const MIN_CHECKED_VOCABULARY: usize = 32_000;
const FOREIGN_IDS_HINT: &str = "send text (in LangChain, set check_embedding_ctx_length=False)";
/// About what a value takes in JSON.
const VALUE_BYTES: usize = 20;

#[derive(Deserialize)]
struct Options {
    #[serde(default)]
    trust_token_ids: bool,
}

#[derive(Clone, Copy)]
enum Encoding {
    Float,
    Base64,
}

#[derive(Serialize)]
struct EmbeddingList {
    object: &'static str,
    data: Vec<EmbeddingObject>,
    model: String,
    usage: Usage,
}

#[derive(Serialize)]
struct EmbeddingObject {
    object: &'static str,
    index: usize,
    embedding: Vector,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Floats(Vec<f64>),
    /// Little-endian `f32`.
    Base64(String),
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
}

struct Submitted {
    ticket: Ticket<Vec<Result<Embedding>>>,
    encoding: Encoding,
    model_name: String,
}

pub(crate) async fn openai_embeddings(
    State(app): AppState,
    request: Request,
) -> Result<Response, ApiError> {
    let submitted = app.accept_for(Purpose::Embed, request, |service, json, admission| {
        Ok(submit(
            service,
            json,
            "input",
            EmbedRequest::default(),
            admission,
        )?)
    });
    let Submitted {
        ticket,
        encoding,
        model_name,
    } = submitted.await?;
    write_reply(&app, ticket, move |embeddings| {
        let tokens = embeddings
            .iter()
            .map(|embedding| embedding.prompt_tokens)
            .sum();
        let object_of = |(index, embedding): (usize, &Embedding)| EmbeddingObject {
            object: "embedding",
            index,
            embedding: Vector::new(embedding, encoding),
        };
        json_reply(&EmbeddingList {
            object: "list",
            data: embeddings.iter().enumerate().map(object_of).collect(),
            model: model_name,
            usage: Usage {
                prompt_tokens: tokens,
                total_tokens: tokens,
            },
        })
    })
    .await
}

pub(crate) async fn tei_embed(
    State(app): AppState,
    request: Request,
) -> Result<Response, ApiError> {
    let submitted = app.accept_for(Purpose::Embed, request, |service, json, admission| {
        let mut defaults = EmbedRequest::default();
        defaults.normalize = Some(true);
        Ok(submit(service, json, "inputs", defaults, admission)?)
    });
    write_reply(&app, submitted.await?.ticket, |embeddings| {
        let vectors = embeddings
            .iter()
            .map(|embedding| Vector::new(embedding, Encoding::Float));
        json_reply(&Vec::from_iter(vectors))
    })
    .await
}

/// A reply can be megabytes, too much to write on a thread for I/O.
async fn write_reply(
    app: &App,
    ticket: Ticket<Vec<Result<Embedding>>>,
    write: impl FnOnce(Vec<Embedding>) -> Response + Send + 'static,
) -> Result<Response, ApiError> {
    let embeddings = ticket.await?.into_iter().collect::<Result<Vec<_>>>()?;
    let values: usize = embeddings
        .iter()
        .map(|embedding| embedding.vector.len())
        .sum();
    let lane = app.lanes.for_text(values * VALUE_BYTES);
    lane.run(move || Ok(write(embeddings))).await
}

/// `field` has the texts.
fn submit(
    service: &Arc<Service>,
    json: &Json,
    field: &str,
    defaults: EmbedRequest,
    admission: Admission,
) -> Result<Submitted> {
    let embedder = service.context().embedder()?;
    note_ignored(service, json, &PARAMETERS)?;
    let options: Options = wire::read(json)?;
    let encoding = json.optional("encoding_format", |name| match name.as_str()? {
        "float" => Ok(Encoding::Float),
        "base64" => Ok(Encoding::Base64),
        _ => Err(name.expected("\"float\" or \"base64\"")),
    })?;
    let mut settings = defaults.with_settings(json)?;
    settings.truncate = asks_to_truncate(json)?;
    embedder.check(&settings)?;

    let mut requests = Vec::new();
    for (index, input) in json.required(field, read_inputs)?.into_iter().enumerate() {
        if let Input::Tokens(tokens) = &input
            && !options.trust_token_ids
        {
            check_ids(service.context(), tokens)
                .map_err(|error| error.within(index).within(field))?;
        }
        let mut request = settings.clone();
        request.input = input;
        requests.push(request);
    }
    let tickets = service.submit([EmbedBatch::new(requests).all_or_none()], admission);
    let mut tickets = tickets.map_err(|error| with_remedy(error).within(field))?;
    Ok(Submitted {
        ticket: tickets.remove(0),
        encoding: encoding.unwrap_or(Encoding::Float),
        model_name: service.model_name.clone(),
    })
}

/// An input is a string or an array of token ids, and the field has one or an array of them.
fn read_inputs(field: &Json) -> Result<Vec<Input>> {
    match field {
        Json::Array(items) if items.is_empty() => Err(Error::input("there is nothing to embed")),
        Json::Array(items) if !matches!(items[0], Json::Number(_)) => {
            if items.len() > MAX_INPUTS {
                let count = items.len();
                return Err(Error::limit(format!(
                    "there are {count} texts, and the limit is {MAX_INPUTS}"
                )));
            }
            field.each(Input::from_json)
        }
        _ => Ok(vec![Input::from_json(field)?]),
    }
}

/// LangChain sends the ids of OpenAI's tokenizer by default, which would give plausible but
/// meaningless vectors. Most such ids are not how this model's tokenizer would spell their text.
fn check_ids(context: &TaskContext, tokens: &[Token]) -> Result<()> {
    let info = context.model().info();
    let in_range = info.check_tokens(tokens.iter().copied());
    in_range.map_err(|error| Error::input(format!("{error}; {FOREIGN_IDS_HINT}")))?;
    let tokenizer = context.tokenizer();
    if tokenizer.vocab_size() < MIN_CHECKED_VOCABULARY {
        return Ok(());
    }
    let sample = &tokens[..tokens.len().min(info.context_length)];
    if tokenizer.encode(&Prompt::markup(&tokenizer.decode(sample)?))? == sample {
        return Ok(());
    }
    Err(Error::input(format!(
        "these ids are not from this model's tokenizer, which would spell their text otherwise; \
         {FOREIGN_IDS_HINT}, or \"trust_token_ids\": true"
    )))
}

impl Vector {
    fn new(embedding: &Embedding, encoding: Encoding) -> Self {
        let values = embedding.vector.iter().copied();
        match encoding {
            Encoding::Float => Self::Floats(values.map(f64::from).collect()),
            Encoding::Base64 => {
                let bytes = Vec::from_iter(values.flat_map(f32::to_le_bytes));
                Self::Base64(BASE64_STANDARD.encode(bytes))
            }
        }
    }
}
