//! Runs the blocking part of a request: parsing, tokenizing, and compiling a grammar.
//!
//! Each kind of request has a *lane*, a few threads of its own. So a request that is slow to
//! prepare waits only behind others of its kind, and never holds up a quick one.

use std::sync::Arc;

use furcate_core::json::Json;
use tokio::sync::Semaphore;

use crate::error::ApiError;

/// The fields of a request that can become a grammar.
const GRAMMAR_FIELDS: [&str; 12] = [
    "response_format",
    "text",
    "regex",
    "choices",
    "tools",
    "output_config",
    "output_format",
    "structured_outputs",
    "json_schema",
    "guided_json",
    "guided_regex",
    "guided_choice",
];
/// Up to this size, a request is prepared in a few milliseconds.
const MAX_SMALL_BYTES: usize = 8 << 10;
/// The threads of each lane for text. More would only take cores from the model.
const TEXT_THREADS: usize = 4;
/// The threads of each lane for grammars, which can take seconds to compile.
const GRAMMAR_THREADS: usize = 1;
/// What all lanes need together.
pub(crate) const TOTAL_THREADS: usize = 2 * TEXT_THREADS + 2 * GRAMMAR_THREADS;

pub(crate) struct Lanes {
    small_text: Lane,
    large_text: Lane,
    small_grammar: Lane,
    large_grammar: Lane,
}

pub(crate) struct Lane {
    /// One permit for each of tokio's blocking threads that it may use.
    threads: Arc<Semaphore>,
}

impl Lanes {
    pub fn new() -> Self {
        Self {
            small_text: Lane::new(TEXT_THREADS),
            large_text: Lane::new(TEXT_THREADS),
            small_grammar: Lane::new(GRAMMAR_THREADS),
            large_grammar: Lane::new(GRAMMAR_THREADS),
        }
    }

    /// The lane for reading or writing so many bytes.
    pub fn for_text(&self, bytes: usize) -> &Lane {
        if bytes > MAX_SMALL_BYTES {
            &self.large_text
        } else {
            &self.small_text
        }
    }

    /// The lane for preparing a request, which may have a grammar to compile.
    pub fn for_request(&self, request: &Json, body_bytes: usize) -> &Lane {
        let fields = GRAMMAR_FIELDS.iter().filter_map(|field| request.get(field));
        let grammar_bytes: usize = fields.map(approximate_bytes).sum();
        match grammar_bytes {
            0 => self.for_text(body_bytes),
            1..=MAX_SMALL_BYTES => &self.small_grammar,
            _ => &self.large_grammar,
        }
    }
}

impl Lane {
    fn new(threads: usize) -> Self {
        Self {
            threads: Arc::new(Semaphore::new(threads)),
        }
    }

    /// Waits for one of its threads, and runs `work` there. A panic fails only this request.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let Ok(permit) = self.threads.clone().acquire_owned().await else {
            return Err(ApiError::internal());
        };
        let task = tokio::task::spawn_blocking(move || {
            // The work goes on if the client leaves, so the permit must stay with the work.
            let _permit = permit;
            work()
        });
        task.await.unwrap_or_else(|_| Err(ApiError::internal()))
    }
}

/// About the bytes that a value takes as text.
fn approximate_bytes(value: &Json) -> usize {
    match value {
        Json::Null | Json::Bool(_) => 1,
        Json::Number(text) | Json::String(text) => text.len(),
        Json::Array(items) => items.iter().map(|item| approximate_bytes(item) + 1).sum(),
        Json::Object(members) => members
            .iter()
            .map(|(key, member)| key.len() + approximate_bytes(member) + 1)
            .sum(),
    }
}
