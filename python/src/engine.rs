//! A loaded model, and its calls.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use furcate_core::json::Json;
use furcate_core::{Chat, Error, Input, Message, Piece, Result, Token};
use furcate_engine::{
    Checkpoint, EmbedRequest, GenerateOptions, GenerateRequest, Handle, RerankRequest,
    ScoreRequest, Start,
};
use furcate_tables::internal::{RowEmbedder, RowReranker};
use furcate_tables::{Generated, Query};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::asker::Asker;
use crate::call::{Call, Notes, Output, lock, to_json};
use crate::failure::detached;
use crate::harness::Continuations;
use crate::keywords::{self, EngineKeywords, EvalKeywords};
use crate::process::{self, ForkSafe};
use crate::stages::Link;
use crate::table::{Answerer, Columns};

#[pyclass(frozen, module = "furcate._native")]
pub struct Engine(ForkSafe<Arc<Loaded>>);

struct Loaded {
    engine: furcate_engine::Engine,
    /// The engine's own handle, unless the keywords change how it speculates.
    generation_handle: Handle,
    /// What a record to generate for leaves out.
    defaults: GenerateRequest,
    /// They come from any thread, and wait here until Python takes them.
    warnings: Arc<Mutex<Vec<String>>>,
}

/// Its result is an [`Engine`], and its notes follow the downloads.
#[pyfunction]
#[pyo3(signature = (keywords, stages = None))]
pub fn open(keywords: String, stages: Option<&Link>) -> Call {
    process::claim();
    let stages = stages.map(|link| link.0.clone());
    Call::on_thread(move |notes| {
        let loaded = Loaded::new(&EngineKeywords::parse(&keywords)?, stages, notes)?;
        Ok(Output::object(Engine(ForkSafe::new(Arc::new(loaded)))))
    })
}

/// Its result is the size of the model's vectors. It fetches the model, but loads no weights.
#[pyfunction]
pub fn embedding_dimensions(keywords: String) -> Call {
    Call::on_thread(move |_| {
        let keywords = EngineKeywords::parse(&keywords)?;
        let mut options = keywords.model.options().load;
        options.ignore_free_memory = true;
        Output::json(
            &Checkpoint::open(&keywords.name, &options)?
                .embedder()?
                .dimensions(),
        )
    })
}

impl Loaded {
    fn new(
        keywords: &EngineKeywords,
        stages: Option<furcate_engine::Link>,
        notes: Notes,
    ) -> Result<Self> {
        let warnings = match stages {
            Some(_) => Vec::new(),
            None => keywords.model.unused_gpus()?,
        };
        let warnings = Arc::new(Mutex::new(warnings));
        let engine_warnings = warnings.clone();
        let mut options = keywords.model.options();
        options.load.remote_stages = stages;
        options.on_warning(move |warning| lock(&engine_warnings).push(warning.to_owned()));
        options.load.on_download(move |download| {
            notes.step(&download.file, download.done, download.total);
        });
        keywords.speculation.load_drafters(&mut options.load);
        let engine = furcate_engine::Engine::open(&keywords.name, &options)?;
        if engine.checkpoint().is_random() {
            lock(&warnings).push("the weights are random, so the results mean nothing".to_owned());
        }

        let generate_options = keywords.speculation.options();
        let generation_handle = if generate_options == GenerateOptions::default() {
            engine.handle().clone()
        } else {
            engine.spawn(&generate_options)
        };
        let base_sampling = keywords.generation.sampling.read(engine.checkpoint())?;
        Ok(Self {
            defaults: keywords.generation.request(&base_sampling)?,
            engine,
            generation_handle,
            warnings,
        })
    }
}

#[pymethods]
impl Engine {
    fn asker(&self, py: Python, prompts: &str) -> PyResult<Asker> {
        detached(py, || {
            Asker::new(&self.0.engine, &keywords::parse(prompts)?)
        })
    }

    fn score(&self, record: String) -> Call {
        let loaded = self.0.clone();
        Call::new(|_| async move {
            let request = ScoreRequest::from_json(&Json::parse(&record)?)?;
            Output::json(&loaded.engine.submit(request)?.await?)
        })
    }

    fn embed(&self, record: String) -> Call {
        let loaded = self.0.clone();
        Call::new(|_| async move {
            let request =
                EmbedRequest::from_json(&Json::parse(&record)?, &EmbedRequest::default())?;
            Output::json(&loaded.engine.submit(request)?.await?)
        })
    }

    fn rerank(&self, record: String) -> Call {
        let loaded = self.0.clone();
        Call::new(|_| async move {
            let request =
                RerankRequest::from_json(&Json::parse(&record)?, &RerankRequest::default())?;
            Output::json(&loaded.engine.submit(request)?.await?)
        })
    }

    /// What embeds rows, and the size of its vectors.
    fn embedder(
        &self,
        py: Python,
        columns: &Columns,
        settings: &str,
    ) -> PyResult<(Answerer, usize)> {
        detached(py, || {
            let settings = EmbedRequest::default().with_settings(&Json::parse(settings)?)?;
            let embedder = RowEmbedder::new(&self.0.engine, &settings)?;
            let dimensions = embedder.dimensions();
            let added = columns.added_one("embedding")?;
            Ok((Answerer::new(embedder, columns, None, added), dimensions))
        })
    }

    /// What scores rows, for `query` or else for each row's own in `query_column`.
    fn reranker(
        &self,
        py: Python,
        columns: &Columns,
        query: Option<String>,
        query_column: Option<String>,
        settings: &str,
    ) -> PyResult<Answerer> {
        detached(py, || {
            let settings = RerankRequest::default().with_settings(&Json::parse(settings)?)?;
            let query = match &query_column {
                Some(name) => Query::Column(name.clone()),
                None => Query::Text(query.unwrap_or_default()),
            };
            let reranker = RowReranker::new(&self.0.engine, query, &settings)?;
            Ok(Answerer::new(
                reranker,
                columns,
                query_column,
                columns.added_one("score")?,
            ))
        })
    }

    /// With `streams`, each piece is a note.
    #[pyo3(signature = (record, *, streams = false))]
    fn generate(&self, record: String, streams: bool) -> Call {
        let loaded = self.0.clone();
        Call::new(|notes| async move {
            let record = Json::parse(&record)?;
            let request = GenerateRequest::from_json(&record, &loaded.defaults)?;
            let mut ticket = loaded.generation_handle.submit(request)?;
            while streams && let Some(piece) = ticket.next_piece().await {
                notes.send(piece_json(&piece)?);
            }
            let completion = ticket.await?;
            completion.check_whole()?;
            let id = record.get("id").cloned();
            Output::json(&Generated { id, completion })
        })
    }

    fn evaluate(
        &self,
        columns: &Columns,
        rows: Vec<String>,
        prompts: String,
        keywords: String,
    ) -> Call {
        let loaded = self.0.clone();
        let table = columns.labelled(&rows);
        Call::on_thread(move |notes| {
            let prompts = keywords::parse(&prompts)?;
            table.evaluate(
                &loaded.engine,
                &prompts,
                &EvalKeywords::parse(&keywords)?,
                &notes,
            )
        })
    }

    fn fit_answers(&self, columns: &Columns, rows: Vec<String>, out: PathBuf, force: bool) -> Call {
        let loaded = self.0.clone();
        let table = columns.labelled(&rows);
        Call::on_thread(move |notes| table.fit(&loaded.engine, &out, force, &notes))
    }

    /// For each continuation, its log-probability and whether greedy decoding gives it.
    fn continuations(&self, context: Vec<Token>, continuations: Vec<Vec<Token>>) -> Call {
        let loaded = self.0.clone();
        let task = Continuations {
            context,
            continuations,
        };
        Call::new(|_| async move { Output::json(&loaded.engine.submit(task)?.await?) })
    }

    /// With `add_special_tokens`, those that the tokenizer puts before a text come first.
    fn tokenize(&self, py: Python, text: String, add_special_tokens: bool) -> PyResult<Vec<Token>> {
        detached(py, || {
            let tokenizer = self.0.engine.checkpoint().tokenizer();
            if add_special_tokens {
                Input::from(text).encode_start(tokenizer)
            } else {
                Input::from(text).encode(tokenizer)
            }
        })
    }

    fn detokenize(&self, py: Python, tokens: Vec<Token>) -> PyResult<String> {
        detached(py, || {
            self.0.engine.checkpoint().tokenizer().decode(&tokens)
        })
    }

    /// A chat's prompt. Without `add_generation_prompt`, its last message is left open.
    /// `variables` are the template's, as JSON.
    fn render_chat(
        &self,
        py: Python,
        messages: String,
        add_generation_prompt: bool,
        variables: String,
    ) -> PyResult<String> {
        detached(py, || {
            let settings = vec![("chat_template_kwargs".to_owned(), Json::parse(&variables)?)];
            let chat = Chat::new(Json::parse(&messages)?.each(Message::from_json)?);
            let mut chat = chat.with_settings(&Json::Object(settings))?;
            chat.continue_final_message = !add_generation_prompt;

            let tokenizer = self.0.engine.checkpoint().tokenizer();
            let mut bytes = Vec::new();
            for token in self.0.engine.prompt_tokens(&Start::Chat(chat))? {
                bytes.extend(tokenizer.token_bytes(token));
            }
            String::from_utf8(bytes).map_err(|cause| Error::input(cause.to_string()))
        })
    }

    /// What the model is, and what the engine has done, as JSON.
    fn describe(&self, py: Python) -> PyResult<String> {
        detached(py, || {
            let engine = &self.0.engine;
            let context = engine.handle().context();
            let stats = engine.handle().stats();
            let info = context.model().info();
            to_json(&json!({
                "model": info.name,
                "device": engine.checkpoint().device().to_string(),
                "context_length": info.context_length,
                "max_request_tokens": engine.limits().max_request_tokens,
                "start_token": context.start_token(),
                "end_tokens": context.end_tokens(),
                "chat_template": context.chat_template().map(|template| template.source()),
                "in_flight": stats.in_flight,
                "passes": stats.passes,
                "computed_tokens": stats.computed_tokens,
                "cancelled": stats.cancelled,
            }))
        })
    }

    /// Waits until the states so far are on disk.
    fn flush_cache(&self, py: Python) {
        if !process::is_forked() {
            py.detach(|| self.0.engine.flush_cache());
        }
    }

    fn take_warnings(&self) -> Vec<String> {
        if process::is_forked() {
            return Vec::new();
        }
        std::mem::take(&mut *lock(&self.0.warnings))
    }
}

fn piece_json(piece: &Piece) -> Result<Value> {
    // Through text, an f32 keeps its shortest digits, as in a whole result.
    let log_probs: Value = Json::parse(&to_json(&piece.log_probs)?)?.to("log-probabilities")?;
    Ok(json!({
        "text": piece.text,
        "content": piece.parts.content,
        "reasoning_content": piece.parts.reasoning_content,
        "tool_calls": piece.parts.tool_calls,
        "tokens": piece.tokens,
        "logprobs": log_probs,
    }))
}
