//! Runs the slow part of preparing a request, so that no kind of request holds up another.

use std::sync::Arc;

use furcate_core::json::Json;
use tokio::sync::Semaphore;

use crate::refusal::Refusal;

/// The fields of a request that can become a grammar.
const GRAMMAR_FIELDS: [&str; 5] = ["response_format", "text", "regex", "choices", "tools"];
/// Below this size, a request is prepared in a few milliseconds.
const LARGE_BYTES: usize = 8 << 10;
/// The threads of each lane. More would only take cores from the model.
const PLAIN_THREADS: usize = 4;
const SLOW_THREADS: usize = 1;
/// What all lanes need together.
pub(crate) const THREADS: usize = 2 * PLAIN_THREADS + 2 * SLOW_THREADS;

pub(crate) struct Lanes {
    plain: Lane,
    large: Lane,
    grammar: Lane,
    large_grammar: Lane,
}

pub(crate) struct Lane(Arc<Semaphore>);

impl Lanes {
    pub fn new() -> Self {
        let lane = |threads| Lane(Arc::new(Semaphore::new(threads)));
        Self {
            plain: lane(PLAIN_THREADS),
            large: lane(PLAIN_THREADS),
            grammar: lane(SLOW_THREADS),
            large_grammar: lane(SLOW_THREADS),
        }
    }

    /// For a body of `bytes`, or for parsing it.
    pub fn by_size(&self, bytes: usize) -> &Lane {
        if bytes > LARGE_BYTES {
            &self.large
        } else {
            &self.plain
        }
    }

    /// For a request that may have a grammar to compile.
    pub fn for_request(&self, request: &Json, bytes: usize) -> &Lane {
        let fields = GRAMMAR_FIELDS.iter().filter_map(|field| request.get(field));
        match fields.map(size).sum() {
            0 => self.by_size(bytes),
            1..=LARGE_BYTES => &self.grammar,
            _ => &self.large_grammar,
        }
    }
}

impl Lane {
    /// Waits for one of its threads, and runs `work` there.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let thread = self
            .0
            .clone()
            .acquire_owned()
            .await
            .map_err(|_| Refusal::internal())?;
        let done = tokio::task::spawn_blocking(move || {
            // The thread stays taken even if the client leaves.
            let _thread = thread;
            work()
        });
        done.await.unwrap_or_else(|_| Err(Refusal::internal()))
    }
}

/// About the bytes that a value takes as text.
fn size(value: &Json) -> usize {
    match value {
        Json::Null | Json::Bool(_) => 1,
        Json::Number(text) | Json::String(text) => text.len(),
        Json::Array(items) => items.iter().map(|item| size(item) + 1).sum(),
        Json::Object(members) => members
            .iter()
            .map(|(key, item)| key.len() + size(item) + 1)
            .sum(),
    }
}
