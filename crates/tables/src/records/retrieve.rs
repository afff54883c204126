//! Embeds or reranks a file of records.

use furcate_core::Result;
use furcate_core::json::Json;
use furcate_engine::{EmbedBatch, EmbedRequest, Engine, RerankBatch, RerankRequest};
use futures_lite::future::block_on;
use serde::Serialize;
use serde_json::{Value, json};

use super::stream::{Parsed, RecordRun};
use crate::observer::{Observer, Outcome};
use crate::retrieving::{embed_identity, rerank_identity};
use crate::summary::RunSummary;

/// Enough that the last, short pass of a batch costs little, and few enough that results come soon.
const TEXTS_AT_ONCE: usize = 64;
const QUERIES_AT_ONCE: usize = 4;

/// How one kind of record is read, run and shown.
struct RecordKind<'a, R, T> {
    identity: Value,
    records_at_once: usize,
    parse: &'a dyn Fn(&Json) -> Result<R>,
    run: &'a dyn Fn(Vec<R>) -> Vec<Result<T>>,
    /// Its outcome, and its tokens.
    describe: fn(&T) -> (Outcome<'_>, usize),
}

impl RecordRun<Json> {
    /// Embeds each record's text. Settings that a record lacks come from `defaults`.
    pub fn embed(
        self,
        engine: &Engine,
        defaults: &EmbedRequest,
        observer: &mut dyn Observer,
    ) -> Result<RunSummary> {
        engine.handle().context().embedder()?.check(defaults)?;
        let kind = RecordKind {
            identity: json!(["embed", embed_identity(engine, defaults)]),
            records_at_once: TEXTS_AT_ONCE,
            parse: &|json| EmbedRequest::from_json(json, defaults),
            run: &|requests| block_on(EmbedBatch::new(requests).run(engine.handle())),
            describe: |embedding| (Outcome::Embedding(embedding), embedding.prompt_tokens),
        };
        self.run_kind(engine, kind, observer)
    }

    /// Scores each record's documents. Settings that a record lacks come from `defaults`.
    pub fn rerank(
        self,
        engine: &Engine,
        defaults: &RerankRequest,
        observer: &mut dyn Observer,
    ) -> Result<RunSummary> {
        engine.handle().context().reranker()?;
        let kind = RecordKind {
            identity: json!(["rerank", rerank_identity(defaults)]),
            records_at_once: QUERIES_AT_ONCE,
            parse: &|json| RerankRequest::from_json(json, defaults),
            run: &|requests| block_on(RerankBatch::new(requests).run(engine.handle())),
            describe: |reranking| (Outcome::Reranking(reranking), reranking.prompt_tokens),
        };
        self.run_kind(engine, kind, observer)
    }

    fn run_kind<R: Clone, T: Serialize>(
        self,
        engine: &Engine,
        kind: RecordKind<R, T>,
        observer: &mut dyn Observer,
    ) -> Result<RunSummary> {
        let mut stream = self.start(engine, kind.identity, Ok, &mut |_| {}, observer)?;
        let mut total_tokens = 0;
        while let Some(batch) = stream.wait_for_batch(kind.records_at_once)? {
            let parse = |Parsed { origin, request }: Parsed<Json>| {
                (origin, request.and_then(|json| (kind.parse)(&json)))
            };
            let batch = Vec::from_iter(batch.into_iter().map(parse));
            let requests = batch.iter().filter_map(|(_, request)| request.clone().ok());
            let mut results = (kind.run)(requests.collect()).into_iter();
            for (origin, request) in batch {
                match request.and_then(|_| results.next().expect("each request has a result")) {
                    Ok(result) => {
                        let (outcome, tokens) = (kind.describe)(&result);
                        total_tokens += tokens;
                        stream.write_success(&result, outcome)?;
                    }
                    Err(error) => stream.write_failure(&origin, &error, None)?,
                }
            }
        }
        Ok(stream.writer.finish(total_tokens))
    }
}
