//! `bench latency`: questions about a new text, a cached one and a stored one, over HTTP on loopback.

use std::time::Instant;

use furcate_core::{Model, Result};
use furcate_engine::{Device, Engine, Readout};
use furcate_report::latency::{LatencyReport, Row};
use furcate_report::{Run, median};
use furcate_server::ServeOptions;
use serde_json::Value;

use crate::http::Client;
use crate::machine;
use crate::measure::{Speed, Work, check_counts};
use crate::progress::{Observer, Progress};
use crate::stored::ScratchCache;
use crate::system_one::{self, LocalServer, OPTIONS, ROUTE, WARM_UP_TEXT};

const SCOPE: &str = "The server's time runs from a request's last byte to its answers. \
                     A cached text gets other questions than it got when it was new.";

/// The grid of [`latency`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LatencyOptions {
    /// The texts' lengths.
    pub text_tokens: Vec<usize>,
    /// The questions of a call. Each has three options.
    pub questions: Vec<usize>,
    /// The calls before the first that is timed.
    pub warm_ups: usize,
    /// The timed calls of each row.
    pub samples: usize,
}

impl Default for LatencyOptions {
    fn default() -> Self {
        Self {
            text_tokens: vec![8, 512, 2048],
            questions: vec![1, 4],
            warm_ups: 1,
            samples: 2,
        }
    }
}

impl LatencyOptions {
    /// The published run's grid.
    pub fn full() -> Self {
        Self {
            text_tokens: vec![8, 512, 2048, 4096],
            questions: vec![1, 16],
            warm_ups: 2,
            samples: 10,
        }
    }
}

/// Where the server has a text's state.
#[derive(Clone, Copy, PartialEq)]
enum Arm {
    New,
    Cached,
    Stored,
}

/// One timed request.
struct Call {
    server_ms: f64,
    wall_ms: f64,
    reply: Value,
}

/// The calls for one length of text and one number of questions.
#[derive(Default)]
struct Cell {
    new_text: Vec<Call>,
    cached_text: Vec<Call>,
    stored_text: Vec<Call>,
}

/// Serves `engine`, and times questions with the `verify` readout. It empties the engine's cache.
pub fn latency(
    engine: &Engine,
    options: &LatencyOptions,
    observer: Observer,
) -> Result<LatencyReport> {
    check_counts("text_tokens", &options.text_tokens)?;
    check_counts("questions", &options.questions)?;
    check_counts("samples", &[options.samples])?;
    for &text_tokens in &options.text_tokens {
        engine.model().info().check_length(text_tokens)?;
    }
    let engine = &engine.with_disk_cache(None)?;
    let server = LocalServer::start(engine, &serve_options())?;

    let mut report = LatencyReport::default();
    report.run = machine::describe(engine, "latency");
    report.scope = SCOPE.to_owned();
    let tokens_per_question = warm_up(&server.client, options.warm_ups)?;
    let work = work(options, tokens_per_question);
    observer(Progress::Estimate(Speed::measure(engine)?.estimate(work)))?;

    for &text_tokens in &options.text_tokens {
        for &questions in &options.questions {
            let text = system_one::random_text(engine, text_tokens, 0)?;
            let cell = Cell::measure(
                engine,
                &server.client,
                &text,
                questions,
                options.samples,
                &mut report.run,
            )?;
            for (arm, calls) in [
                (Arm::New, &cell.new_text),
                (Arm::Cached, &cell.cached_text),
                (Arm::Stored, &cell.stored_text),
            ] {
                let mut row = row(&report.run, calls);
                row.text_tokens = text_tokens;
                row.questions = questions;
                row.cached = arm != Arm::New;
                row.stored = arm == Arm::Stored;
                row.exact = match arm {
                    Arm::Stored => Some(cell.is_exact_from_disk()),
                    Arm::New | Arm::Cached => cell.is_exact(),
                };
                match engine.checkpoint().device() {
                    Device::Cpu => report.cpu.push(row),
                    Device::Metal => report.mac.push(row),
                    _ => report.gpu.push(row),
                }
            }
            observer(Progress::Partial(&report))?;
        }
    }
    report.run.complete = true;
    Ok(report)
}

fn serve_options() -> ServeOptions {
    let mut options = ServeOptions::default();
    options.decide.readout = Readout::Verify;
    options
}

/// Makes at least one call, and returns the tokens of a request with one question.
fn warm_up(client: &Client, calls: usize) -> Result<usize> {
    let first = Call::make(client, WARM_UP_TEXT, 0, 1)?;
    for question_set in 1..calls {
        Call::make(client, WARM_UP_TEXT, question_set, 1)?;
    }
    Ok(first.usage("input_tokens").unwrap_or(0))
}

/// Each sample reads its text once, and its questions three times.
fn work(options: &LatencyOptions, tokens_per_question: usize) -> Work {
    let mut tokens = 0;
    for text_tokens in &options.text_tokens {
        for questions in &options.questions {
            tokens += text_tokens + 3 * questions * tokens_per_question;
        }
    }
    Work::prefill(options.samples * tokens)
}

impl Cell {
    /// Two sets of questions swap places from sample to sample.
    fn measure(
        engine: &Engine,
        client: &Client,
        text: &str,
        questions: usize,
        samples: usize,
        run: &mut Run,
    ) -> Result<Self> {
        let mut cell = Self::default();
        for sample in 0..samples {
            let first_set = sample % 2;
            let second_set = 1 - first_set;
            engine.clear_cache();
            cell.new_text
                .push(Call::make(client, text, first_set, questions)?);
            cell.cached_text
                .push(Call::make(client, text, second_set, questions)?);
            cell.stored_text
                .push(Call::from_disk(engine, text, second_set, questions)?);
            machine::observe(engine, run);
        }
        Ok(cell)
    }

    /// What one sample asks of the cached text, the next asks of the new one. So one sample alone
    /// cannot tell.
    fn is_exact(&self) -> Option<bool> {
        let mut pairs = self.cached_text.iter().zip(&self.new_text[1..]);
        let are_equal = pairs.all(|(cached, new)| cached.reply["answers"] == new.reply["answers"]);
        (self.new_text.len() > 1).then_some(are_equal)
    }

    fn is_exact_from_disk(&self) -> bool {
        let mut pairs = self.stored_text.iter().zip(&self.cached_text);
        pairs.all(|(stored, cached)| stored.reply["answers"] == cached.reply["answers"])
    }
}

impl Call {
    fn make(client: &Client, text: &str, question_set: usize, questions: usize) -> Result<Self> {
        let body = system_one::request(text, question_set, questions);
        let start = Instant::now();
        let mut response = client.post(ROUTE, &body)?;
        let reply = client.read_json(ROUTE, &mut response)?;
        let wall_ms = 1e3 * start.elapsed().as_secs_f64();

        let timing = response.headers().get("server-timing");
        let Some(server_ms) = timing.and_then(|value| duration_ms(value.to_str().ok()?)) else {
            return Err(client.error(ROUTE, &"the reply has no Server-Timing"));
        };
        Ok(Self {
            server_ms,
            wall_ms,
            reply,
        })
    }

    /// Moves the text's state from the engine's memory to disk, and asks a new server about it.
    fn from_disk(
        engine: &Engine,
        text: &str,
        question_set: usize,
        questions: usize,
    ) -> Result<Self> {
        let options = serve_options();
        let disk = ScratchCache::new()?;
        let storing_engine = disk.attach(engine)?;
        drop(storing_engine.hold_text(&engine.decider(&options.decide)?, text)?);
        storing_engine.flush_cache();
        engine.clear_cache();
        let server = LocalServer::start(&disk.attach(engine)?, &options)?;
        Self::make(&server.client, text, question_set, questions)
    }

    fn usage(&self, key: &str) -> Option<usize> {
        self.reply["usage"][key]
            .as_u64()
            .map(|count| count as usize)
    }
}

/// Reads a `Server-Timing` header such as `engine;dur=1.5`.
fn duration_ms(header: &str) -> Option<f64> {
    header.rsplit('=').next()?.parse().ok()
}

fn row(run: &Run, calls: &[Call]) -> Row {
    let mut row = Row::default();
    row.hardware = run.gpu_name.as_ref().unwrap_or(&run.machine.cpu).clone();
    row.model = run.model.clone();
    row.engine = "furcate".to_owned();
    row.endpoint = ROUTE.to_owned();
    row.metric = "server_ms".to_owned();
    row.candidates_per_question = OPTIONS.len();
    row.timed_calls = calls.len();
    row.samples_ms = calls.iter().map(|call| call.server_ms).collect();
    row.wall_samples_ms = calls.iter().map(|call| call.wall_ms).collect();
    row.median_ms = median(&row.samples_ms);
    row.wall_median_ms = Some(median(&row.wall_samples_ms));
    row.computed_tokens = calls[0].usage("x_computed_tokens");
    row
}
