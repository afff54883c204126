//! Turns batches of rows into their vectors or their scores.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::{EmbedBatch, EmbedRequest, Engine, RerankBatch, RerankRequest};
use furcate_records::Row;
use serde_json::{Value, json};

use crate::answerer::{BatchAnswers, RowWork, TextAnswers, TextBatch};

/// What the rows of a table are scored for.
#[derive(Clone, Debug)]
pub enum Query {
    /// One query for all rows.
    Text(String),
    /// The column that has each row's query.
    Column(String),
}

/// Embeds any number of batches.
pub struct RowEmbedder {
    engine: Engine,
    settings: EmbedRequest,
    /// Whether a row may have settings of its own.
    pub(crate) reads_records: bool,
    dimensions: usize,
    /// Whether every vector must have that size.
    has_fixed_size: bool,
    tokens: AtomicUsize,
}

/// Scores any number of batches.
pub struct RowReranker {
    engine: Engine,
    query: Query,
    settings: RerankRequest,
    tokens: AtomicUsize,
}

impl RowEmbedder {
    /// Refuses a model that does not embed, and settings that do not suit it.
    pub fn new(engine: &Engine, settings: &EmbedRequest) -> Result<Self> {
        let embedder = engine.handle().context().embedder()?;
        embedder.check(settings)?;
        Ok(Self {
            engine: engine.clone(),
            settings: settings.clone(),
            reads_records: false,
            dimensions: settings.dimensions.unwrap_or(embedder.dimensions()),
            has_fixed_size: false,
            tokens: AtomicUsize::new(0),
        })
    }

    /// The size of a vector.
    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// Makes every row need the size that the first asks for, and returns that.
    pub(crate) fn fix_dimensions(&mut self, first_row: Option<&Row>) -> usize {
        let first_request = first_row.and_then(|row| self.request(row, "").ok());
        self.dimensions = first_request
            .and_then(|request| request.dimensions)
            .unwrap_or(self.dimensions);
        self.has_fixed_size = true;
        self.dimensions
    }

    pub(crate) fn identity(&self) -> Value {
        embed_identity(&self.engine, &self.settings)
    }

    fn request(&self, row: &Row, text: &str) -> Result<EmbedRequest> {
        // A record means the same whatever the output's format, so its text is not trimmed as a cell's is.
        if self.reads_records {
            return EmbedRequest::from_json(&Json::Object(row.cells.clone()), &self.settings);
        }
        let mut request = self.settings.clone();
        request.input = text.into();
        Ok(request)
    }
}

impl RowWork for RowEmbedder {
    async fn answer_rows(&self, rows: &[Row], texts: &TextBatch) -> BatchAnswers {
        let requests = requests_of(rows, texts, |row, text| self.request(row, text));
        let batch = EmbedBatch::new(requests.iter().flatten().flatten().cloned().collect());
        let embeddings = batch.run(self.engine.handle()).await;
        answers_of(requests, embeddings, |embedding| {
            let size = embedding.vector.len();
            if self.has_fixed_size && size != self.dimensions {
                let column_size = self.dimensions;
                return Err(Error::input(format!(
                    "its vector has {size} dimensions, and the column's have {column_size}; write .jsonl"
                )));
            }
            self.tokens
                .fetch_add(embedding.prompt_tokens, Ordering::Relaxed);
            let cell = Json::Array(embedding.vector.iter().copied().map(number).collect());
            Ok((cell, brief_vector(&embedding.vector)))
        })
    }

    fn computed_tokens(&self) -> usize {
        self.tokens.load(Ordering::Relaxed)
    }
}

impl RowReranker {
    /// Refuses a model that cannot rerank, and a query that does not suit it.
    pub fn new(engine: &Engine, query: Query, settings: &RerankRequest) -> Result<Self> {
        let reranker = engine.handle().context().reranker()?;
        let mut settings = settings.clone();
        settings.documents.clear();
        if let Query::Text(text) = &query {
            settings.query.clone_from(text);
            reranker.sequences(&settings, usize::MAX)?;
        }
        Ok(Self {
            engine: engine.clone(),
            query,
            settings,
            tokens: AtomicUsize::new(0),
        })
    }

    pub(crate) fn identity(&self) -> Value {
        let query = match &self.query {
            Query::Text(text) => json!({"text": text}),
            Query::Column(name) => json!({"column": name}),
        };
        json!([query, rerank_identity(&self.settings)])
    }

    fn request(&self, row: &Row, text: &str) -> Result<RerankRequest> {
        let mut request = self.settings.clone();
        if let Query::Column(name) = &self.query {
            request.query = row.text(std::slice::from_ref(name))?;
        }
        request.documents = vec![text.to_owned()];
        Ok(request)
    }
}

impl RowWork for RowReranker {
    async fn answer_rows(&self, rows: &[Row], texts: &TextBatch) -> BatchAnswers {
        let requests = requests_of(rows, texts, |row, text| self.request(row, text));
        let batch = RerankBatch::new(requests.iter().flatten().flatten().cloned().collect());
        let rerankings = batch.run(self.engine.handle()).await;
        // A row is one document, so its error need not say which.
        let without_place = |error: Error| match (error.field().first(), error.detail()) {
            (Some(field), Some(detail)) if field == "documents" => {
                Error::new(error.kind(), error.message()).with_detail(detail.clone())
            }
            _ => error,
        };
        let rerankings = rerankings
            .into_iter()
            .map(|result| result.map_err(without_place));
        answers_of(requests, rerankings.collect(), |reranking| {
            self.tokens
                .fetch_add(reranking.prompt_tokens, Ordering::Relaxed);
            let score = reranking.scores[0];
            Ok((number(score), format!("{score:.4}")))
        })
    }

    fn computed_tokens(&self) -> usize {
        self.tokens.load(Ordering::Relaxed)
    }
}

/// The settings that can change a vector. `FILE.resume` stores this, so it cannot change.
pub(crate) fn embed_identity(engine: &Engine, settings: &EmbedRequest) -> Value {
    let embedder = engine.handle().context().embedder();
    let modes = embedder
        .map(|embedder| Vec::from_iter(embedder.pooler().modes.iter().map(ToString::to_string)));
    json!({
        "pooling": modes.ok(),
        "prompt_name": settings.prompt_name,
        "instruction": settings.instruction,
        "dimensions": settings.dimensions,
        "normalize": settings.normalize,
        "truncate": settings.truncate,
    })
}

/// The same for scores.
pub(crate) fn rerank_identity(settings: &RerankRequest) -> Value {
    json!({
        "instruction": settings.instruction,
        "truncate": settings.truncate,
        "max_tokens_per_doc": settings.max_tokens_per_doc,
    })
}

/// A vector for a person to read.
pub fn brief_vector(vector: &[f32]) -> String {
    const SHOWN_VALUES: usize = 3;
    let first = vector
        .iter()
        .take(SHOWN_VALUES)
        .map(|value| format!("{value:.4}"));
    format!(
        "[{}, …] of {}",
        Vec::from_iter(first).join(", "),
        vector.len()
    )
}

/// Each row's request. A row without a text has none.
fn requests_of<R>(
    rows: &[Row],
    texts: &TextBatch,
    request: impl Fn(&Row, &str) -> Result<R>,
) -> Vec<Result<Option<R>>> {
    let request_of = |(row, text): (&Row, &Result<String>)| match text.as_deref() {
        Ok("") => Ok(None),
        Ok(text) => request(row, text).map(Some),
        Err(error) => Err(error.clone()),
    };
    rows.iter().zip(texts.texts()).map(request_of).collect()
}

/// `outputs` has one for each request. `cell_of` gives its cell, and what a person sees of that.
fn answers_of<R, T>(
    requests: Vec<Result<Option<R>>>,
    outputs: Vec<Result<T>>,
    cell_of: impl Fn(T) -> Result<(Json, String)>,
) -> BatchAnswers {
    let mut outputs = outputs.into_iter();
    let answer_of = |request: Result<Option<R>>| {
        let (cell, brief) = match request? {
            Some(_) => cell_of(outputs.next().expect("each request has an output")?)?,
            None => (Json::Null, String::new()),
        };
        let no_error = Json::Null;
        Ok(Arc::new(TextAnswers {
            cells: vec![cell, no_error],
            brief: vec![brief],
        }))
    };
    BatchAnswers {
        results: requests.into_iter().map(answer_of).collect(),
        doubtful: None,
    }
}

/// The fewest digits that give the same `f32` back.
fn number(value: f32) -> Json {
    Json::Number(format!("{value:?}"))
}
