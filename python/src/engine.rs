//! A loaded model, and the calls that need no prompts of ours.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use furcate_cli::settings::Generated;
use furcate_core::json::Json;
use furcate_core::random::fresh_seed;
use furcate_core::{Chat, Input, Message, Piece, Token};
use furcate_engine::{GenerateOptions, GenerateRequest, Handle, Sampling, ScoreRequest, Start};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::asker::Asker;
use crate::call::{Call, Notes, Output, lock};
use crate::failure::detached;
use crate::harness::Continuations;
use crate::keywords::{self, EngineFlags, Keywords};
use crate::labelled;
use crate::process::{self, Unforked};
use crate::table::Columns;

#[pyclass(frozen, module = "furcate._native")]
pub struct Engine(Unforked<Arc<Opened>>);

struct Opened {
    engine: furcate_engine::Engine,
    generator: Handle,
    defaults: GenerateRequest,
    seed: Option<u64>,
    warnings: Arc<Mutex<Vec<String>>>,
}

#[pyfunction]
pub fn open(keywords: Keywords) -> Call {
    process::claim();
    Call::on_thread(move |notes| {
        let opened = Opened::new(keywords::parse(&keywords)?, notes)?;
        Ok(Output::Engine(Engine(Unforked::new(Arc::new(opened)))))
    })
}

impl Opened {
    fn new(flags: EngineFlags, notes: Notes) -> Result<Self> {
        let EngineFlags {
            batch_size,
            model,
            speculation,
            mut settings,
        } = flags;
        settings.clone().settle(&Sampling::default())?;
        let (mut options, warnings) = (model.options(), Arc::<Mutex<Vec<_>>>::default());
        speculation.load_drafters(&mut options.load);
        options
            .load
            .on_download(move |own| notes.step(&own.file, own.done, own.total));
        let unread = warnings.clone();
        options.on_warning(move |warning| lock(&unread).push(warning.to_owned()));
        let (engine, remarks) = model.open_quietly(&options.with_batch_size(batch_size))?;
        lock(&warnings).extend(remarks);

        let mut generation = GenerateOptions::default();
        generation.speculation = speculation.options();
        let is_default = generation == GenerateOptions::default();
        let generator = if is_default {
            engine.handle().clone()
        } else {
            engine.spawn(&generation)
        };
        let defaults = settings.settle_for(&engine)?;
        Ok(Self {
            engine,
            generator,
            defaults,
            seed: settings.seed,
            warnings,
        })
    }
}

#[pymethods]
impl Engine {
    fn asker(&self, py: Python, keywords: Keywords) -> PyResult<Asker> {
        detached(py, || {
            Asker::new(&self.0.engine, keywords::parse(&keywords)?)
        })
    }

    fn score(&self, record: String) -> Call {
        let opened = self.0.clone();
        Call::new(|_| async move {
            let request = ScoreRequest::from_json(&Json::parse(&record)?)?;
            Output::json(&opened.engine.handle().submit(request)?.await?)
        })
    }

    /// With `streams`, each piece is a note.
    fn generate(&self, record: String, streams: bool) -> Call {
        let opened = self.0.clone();
        Call::new(|notes| async move {
            let (record, mut defaults) = (Json::parse(&record)?, opened.defaults.clone());
            defaults.sampling.seed = opened.seed.unwrap_or_else(fresh_seed);
            let request = GenerateRequest::from_json(&record, &defaults)?;
            let mut ticket = opened.generator.submit(request)?;
            while streams && let Some(piece) = ticket.next_piece().await {
                notes.send(piece_json(piece)?);
            }
            let completion = ticket.await?;
            completion.check_whole()?;
            Output::json(&Generated {
                id: record.get("id").cloned(),
                completion,
            })
        })
    }

    fn evaluate(&self, columns: &Columns, rows: Vec<String>, keywords: Keywords) -> Call {
        let (opened, table) = (self.0.clone(), columns.labelled(rows));
        Call::on_thread(move |notes| {
            labelled::evaluate(&opened.engine, table, &keywords::parse(&keywords)?, &notes)
        })
    }

    fn fit_answers(&self, columns: &Columns, rows: Vec<String>, out: PathBuf, force: bool) -> Call {
        let (opened, table) = (self.0.clone(), columns.labelled(rows));
        Call::on_thread(move |notes| labelled::fit(&opened.engine, table, &out, force, &notes))
    }

    /// For each continuation, its log-probability and whether greedy decoding gives it.
    fn continuations(&self, context: Vec<Token>, continuations: Vec<Vec<Token>>) -> Call {
        let (opened, task) = (
            self.0.clone(),
            Continuations {
                context,
                continuations,
            },
        );
        Call::new(|_| async move { Output::json(&opened.engine.handle().submit(task)?.await?) })
    }

    /// With `opens`, the tokens that the tokenizer puts before a text come first.
    fn tokenize(&self, py: Python, text: String, opens: bool) -> PyResult<Vec<Token>> {
        detached(py, || {
            let encode = if opens {
                Input::encode_start
            } else {
                Input::encode
            };
            Ok(encode(
                &text.into(),
                self.0.engine.checkpoint().tokenizer(),
            )?)
        })
    }

    fn detokenize(&self, py: Python, tokens: Vec<Token>) -> PyResult<String> {
        detached(py, || {
            Ok(self.0.engine.checkpoint().tokenizer().decode(&tokens)?)
        })
    }

    /// A chat's prompt. Without `replies`, its last message is left open. `variables` are the
    /// template's, as JSON.
    fn render_chat(
        &self,
        py: Python,
        messages: String,
        replies: bool,
        variables: String,
    ) -> PyResult<String> {
        detached(py, || {
            let settings = vec![("chat_template_kwargs".to_owned(), Json::parse(&variables)?)];
            let chat = Chat::new(Json::parse(&messages)?.each(Message::from_json)?);
            let mut chat = chat.with_settings(&Json::Object(settings))?;
            chat.continue_final_message = !replies;
            let tokens = self.0.engine.prompt_tokens(&Start::Chat(chat))?;
            let tokenizer = self.0.engine.checkpoint().tokenizer();
            let bytes = Vec::from_iter(
                tokens
                    .into_iter()
                    .flat_map(|own| tokenizer.token_bytes(own)),
            );
            Ok(String::from_utf8(bytes)?)
        })
    }

    /// What the model is, and what the engine has done, as JSON.
    fn describe(&self, py: Python) -> PyResult<String> {
        detached(py, || {
            let (engine, handle) = (&self.0.engine, self.0.engine.handle());
            let (context, stats) = (handle.context(), handle.stats());
            let info = context.model().info();
            let facts = json!({
                "model": info.name,
                "device": engine.checkpoint().device().to_string(),
                "context_length": info.context_length,
                "max_request_tokens": engine.limits().max_request_tokens,
                "start_token": context.start_token(),
                "end_tokens": context.end_tokens(),
                "chat_template": context.chat_template().map(|own| own.source()),
                "in_flight": stats.in_flight,
                "passes": stats.passes,
                "computed_tokens": stats.computed_tokens,
                "cancelled": stats.cancelled,
            });
            Ok(facts.to_string())
        })
    }

    fn take_warnings(&self) -> Vec<String> {
        let taken = process::check().map(|()| std::mem::take(&mut *lock(&self.0.warnings)));
        taken
            .into_iter()
            .flatten()
            .map(keywords::for_flags)
            .collect()
    }
}

fn piece_json(
    Piece {
        text,
        parts,
        tokens,
        log_probs,
        ..
    }: Piece,
) -> Result<Value> {
    // Through text, an f32 keeps its shortest digits, as in a whole result.
    let log_probs: Value = serde_json::from_str(&serde_json::to_string(&log_probs)?)?;
    Ok(json!({
        "text": text,
        "content": parts.content,
        "reasoning_content": parts.reasoning_content,
        "tool_calls": parts.tool_calls,
        "tokens": tokens,
        "logprobs": log_probs,
    }))
}
