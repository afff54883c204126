//! Questions about a new text and a cached one, over HTTP on loopback.

use std::net::{Ipv4Addr, TcpListener};
use std::time::Instant;

use furcate_core::random::Stream;
use furcate_core::{Error, ErrorKind, Model, Result};
use furcate_engine::{Device, Engine, Readout};
use furcate_report::latency::{LatencyReport, Row};
use furcate_report::median;
use furcate_server::{ServeOptions, Server};
use serde_json::{Map, Value, json};

use crate::http::{Client, Remote};
use crate::measure::{Pace, check_counts};
use crate::{Observer, Progress, machine, workloads};

pub(crate) const ROUTE: &str = "/v1/systemone";
const SCOPE: &str = "The server's time runs from a request's last byte to its answers. A cached text gets other questions than it got when it was new.";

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

struct Call {
    server_ms: f64,
    wall_ms: f64,
    reply: Value,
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
    options
        .text_tokens
        .iter()
        .try_for_each(|&length| engine.model().info().check_length(length))?;
    let mut serve = ServeOptions::default();
    serve.decide.readout = Readout::Verify;
    let (_server, client) = serve_on_loopback(engine, &serve)?;

    let mut report = LatencyReport::default();
    (report.run, report.scope) = (machine::describe(engine, "latency"), SCOPE.to_owned());
    let warm = (0..options.warm_ups.max(1))
        .map(|set| call(&client, "A text.", set, 1))
        .collect::<Result<Vec<_>>>()?;
    let each = warm[0].reply["usage"]["input_tokens"].as_u64().unwrap_or(0) as usize;
    let cells = Vec::from_iter(
        options
            .text_tokens
            .iter()
            .flat_map(|&length| options.questions.iter().map(move |&count| (length, count))),
    );
    let tokens: usize = cells
        .iter()
        .map(|(length, count)| length + 2 * count * each)
        .sum();
    observer(Progress::Estimate(
        Pace::measure(engine)?.estimate(options.samples * tokens, 0),
    ))?;

    for (length, count) in cells {
        let (text, mut arms) = (text(engine, length, 0)?, [Vec::new(), Vec::new()]);
        for sample in 0..options.samples {
            engine.clear_cache();
            for (arm, calls) in arms.iter_mut().enumerate() {
                calls.push(call(&client, &text, (sample + arm) % 2, count)?);
            }
        }
        // What one sample asks of the cached text, the next asks of the new one.
        let mut pairs = arms[1].iter().zip(&arms[0][1..]);
        let exact = (options.samples > 1)
            .then(|| pairs.all(|(cached, new)| cached.reply["answers"] == new.reply["answers"]));
        for (calls, cached) in arms.iter().zip([false, true]) {
            let (mut row, run) = (row(calls), &report.run);
            (row.hardware, row.model) = (
                run.gpu_name
                    .clone()
                    .unwrap_or_else(|| run.machine.cpu.clone()),
                run.model.clone(),
            );
            (row.text_tokens, row.questions, row.cached, row.exact) =
                (length, count, cached, exact);
            match engine.checkpoint().device() {
                Device::Cpu => report.cpu.push(row),
                Device::Metal => report.mac.push(row),
                _ => report.gpu.push(row),
            }
        }
        machine::note_gpu(engine, &mut report.run);
        observer(Progress::Partial(&report))?;
    }
    report.run.complete = true;
    Ok(report)
}

pub(crate) fn serve_on_loopback(
    engine: &Engine,
    options: &ServeOptions,
) -> Result<(Server, Client)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(|error| {
        Error::new(ErrorKind::Io, format!("cannot listen on loopback: {error}"))
    })?;
    let server = Server::start(engine, listener, options)?;
    let client = Client::new(&Remote::new(format!("http://{}", server.address())));
    Ok((server, client))
}

/// Seeded words, cut after `length` tokens.
pub(crate) fn text(engine: &Engine, length: usize, seed: u64) -> Result<String> {
    let (words, mut random) = (
        Vec::from_iter(
            workloads::PROSE
                .split(' ')
                .chain(workloads::CHAT.split(' ')),
        ),
        Stream::new(seed),
    );
    let (text, tokenizer) = (
        Vec::from_iter((0..length).map(|_| words[random.below(words.len())])).join(" "),
        engine.checkpoint().tokenizer(),
    );
    tokenizer.decode(&tokenizer.encode(&tokenizer.text(&text))?[..length])
}

/// Each `set` has questions of its own.
pub(crate) fn request(text: &str, set: usize, count: usize) -> Value {
    let question = |nth: usize| {
        let instructions = format!("{set}{nth}: Which team?");
        (
            nth.to_string(),
            json!({"type": "choice", "instructions": instructions, "criteria": {"sales": null, "returns": null, "billing": null}}),
        )
    };
    json!({"state": text, "questions": Map::from_iter((0..count).map(question))})
}

fn call(client: &Client, text: &str, set: usize, count: usize) -> Result<Call> {
    let (body, start) = (request(text, set, count), Instant::now());
    let mut response = client.call(ROUTE, Some(&body))?;
    let (reply, wall_ms) = (
        client.json(ROUTE, &mut response)?,
        1e3 * start.elapsed().as_secs_f64(),
    );
    let timing = response
        .headers()
        .get("server-timing")
        .and_then(|value| value.to_str().ok()?.rsplit('=').next()?.parse().ok());
    Ok(Call {
        server_ms: timing.ok_or_else(|| client.failed(ROUTE, "the reply has no Server-Timing"))?,
        wall_ms,
        reply,
    })
}

fn row(calls: &[Call]) -> Row {
    let mut row = Row::default();
    (row.engine, row.endpoint, row.metric) = ("furcate".into(), ROUTE.into(), "server_ms".into());
    (row.candidates_per_question, row.timed_calls) = (3, calls.len());
    row.samples_ms = calls.iter().map(|call| call.server_ms).collect();
    row.wall_samples_ms = calls.iter().map(|call| call.wall_ms).collect();
    (row.median_ms, row.wall_median_ms) =
        (median(&row.samples_ms), Some(median(&row.wall_samples_ms)));
    row.computed_tokens = calls[0].reply["usage"]["x_computed_tokens"]
        .as_u64()
        .map(|count| count as usize);
    row
}
