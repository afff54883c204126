//! `/rerank`, `/v1/rerank` and `/v2/rerank`.
//!
//! One reply serves Cohere's, Jina's and llama.cpp's clients. A request with `texts` is TEI's.

use axum::extract::{Request, State};
use axum::response::Response;
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::{RerankRequest, Reranking, Ticket};
use serde::{Deserialize, Serialize};

use super::{asks_to_truncate, note_ignored, with_remedy};
use crate::app::AppState;
use crate::error::{ApiError, ErrorFormat, rename_field};
use crate::queue::Admission;
use crate::service::{Purpose, Service};
use crate::wire::{self, Count, json_reply, secret_id};

/// Cohere's limit.
const MAX_DOCUMENTS: usize = 10_000;
const PARAMETERS: [&str; 9] = [
    "query",
    "documents",
    "texts",
    "top_n",
    "return_documents",
    "return_text",
    "raw_scores",
    "rank_fields",
    "max_tokens_per_doc",
];

#[derive(Deserialize)]
struct Options {
    top_n: Option<Count<0>>,
    #[serde(default, alias = "return_text")]
    return_documents: bool,
    #[serde(default)]
    raw_scores: bool,
    rank_fields: Option<Vec<String>>,
}

struct Submitted {
    ticket: Ticket<Reranking>,
    reply: ReplyWriter,
}

struct ReplyWriter {
    options: Options,
    is_tei: bool,
    /// Each document as an object, if the reply repeats them.
    documents: Vec<Json>,
    model_name: String,
}

#[derive(Serialize)]
struct Reply<'a> {
    id: String,
    object: &'static str,
    model: &'a str,
    results: Vec<Ranked<'a>>,
    usage: Usage,
    meta: Meta,
}

#[derive(Serialize)]
struct Ranked<'a> {
    index: usize,
    relevance_score: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<&'a Json>,
}

#[derive(Serialize)]
struct TeiRanked<'a> {
    index: usize,
    score: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a Json>,
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
}

#[derive(Serialize)]
struct Meta {
    tokens: MetaTokens,
}

#[derive(Serialize)]
struct MetaTokens {
    input_tokens: usize,
}

pub(crate) async fn rerank(State(app): AppState, request: Request) -> Result<Response, ApiError> {
    let submitted = app.accept_for(Purpose::Rerank, request, |service, json, admission| {
        let is_tei = json.get("texts").is_some();
        let submitted = submit(service, json, is_tei, admission).map_err(ApiError::from);
        submitted.map_err(|error| {
            if is_tei {
                error.in_format(ErrorFormat::Tei)
            } else {
                error
            }
        })
    });
    let Submitted { ticket, reply } = submitted.await?;
    Ok(reply.write(&ticket.await?))
}

fn submit(service: &Service, json: &Json, is_tei: bool, admission: Admission) -> Result<Submitted> {
    note_ignored(service, json, &PARAMETERS)?;
    let options: Options = wire::read(json)?;
    let mut request = RerankRequest::default().with_settings(json)?;
    request.truncate = asks_to_truncate(json)?;
    request.query = json.required("query", Json::as_str)?.to_owned();

    let mut documents = Vec::new();
    let field = if is_tei { "texts" } else { "documents" };
    request.documents = json.required(field, |list| {
        if let Json::Array(items) = list
            && items.len() > MAX_DOCUMENTS
        {
            let count = items.len();
            return Err(Error::limit(format!(
                "there are {count}, and the limit is {MAX_DOCUMENTS}"
            )));
        }
        list.each(|document| {
            if options.return_documents {
                documents.push(as_object(document));
            }
            text_of(document, options.rank_fields.as_deref())
        })
    })?;
    let mut tickets = service.submit([request], admission).map_err(|error| {
        let error = with_remedy(error);
        if is_tei {
            rename_field(error, &[("documents", field)])
        } else {
            error
        }
    })?;
    Ok(Submitted {
        ticket: tickets.remove(0),
        reply: ReplyWriter {
            options,
            is_tei,
            documents,
            model_name: service.model_name.clone(),
        },
    })
}

/// A document is a string, or an object. Of several `rank_fields`, each comes under its name.
fn text_of(document: &Json, rank_fields: Option<&[String]>) -> Result<String> {
    if !matches!(document, Json::Object(_)) {
        return Ok(document.as_str()?.to_owned());
    }
    let names = match rank_fields {
        None | Some([]) => return Ok(document.required("text", Json::as_str)?.to_owned()),
        Some([name]) => return Ok(document.required(name, Json::as_str)?.to_owned()),
        Some(names) => names,
    };
    let mut lines = Vec::new();
    // The document is walked, and not the names, so that a long list of those cannot multiply it.
    for (name, value) in document.as_object()? {
        if let Some(place) = names.iter().position(|wanted| wanted == name) {
            lines.push((
                place,
                format!(
                    "{name}: {}",
                    value.as_str().map_err(|error| error.within(name))?
                ),
            ));
        }
    }
    if lines.is_empty() {
        return Err(Error::input("it has none of the rank_fields"));
    }
    lines.sort();
    Ok(Vec::from_iter(lines.into_iter().map(|(_, line)| line)).join("\n"))
}

fn as_object(document: &Json) -> Json {
    match document {
        Json::Object(_) => document.clone(),
        text => Json::Object(vec![("text".to_owned(), text.clone())]),
    }
}

impl ReplyWriter {
    fn write(&self, reranking: &Reranking) -> Response {
        let mut order = reranking.order();
        // vLLM's clients send zero for all.
        if let Some(Count(count @ 1..)) = self.options.top_n {
            order.truncate(count);
        }
        let scores = if self.options.raw_scores {
            &reranking.logits
        } else {
            &reranking.scores
        };
        if self.is_tei {
            let ranked = order.into_iter().map(|index| TeiRanked {
                index,
                score: scores[index].into(),
                text: self
                    .documents
                    .get(index)
                    .and_then(|document| document.get("text")),
            });
            return json_reply(&Vec::from_iter(ranked));
        }
        let ranked = order.into_iter().map(|index| Ranked {
            index,
            relevance_score: scores[index].into(),
            document: self.documents.get(index),
        });
        let tokens = reranking.prompt_tokens;
        json_reply(&Reply {
            id: secret_id("rerank"),
            object: "list",
            model: &self.model_name,
            results: ranked.collect(),
            usage: Usage {
                prompt_tokens: tokens,
                total_tokens: tokens,
            },
            meta: Meta {
                tokens: MetaTokens {
                    input_tokens: tokens,
                },
            },
        })
    }
}
