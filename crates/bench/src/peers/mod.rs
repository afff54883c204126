//! furcate, llama.cpp and transformers in turn.

mod callers;
mod decisions;
mod llama_server;
mod others;
mod prompts;
mod speculation;

use std::path::PathBuf;

use furcate_core::random::Stream;
use furcate_core::{Cursor, Error, ErrorDetail, Forest, Model, Read, Result, Sampling, Trie};
use furcate_engine::{Device, Engine, QwenState, Strategy};
use furcate_kernels::probe;
use furcate_report::peers::PeersReport;

pub use self::speculation::SpeculationRace;
use crate::measure::{Pace, chain, check_counts, sample};
use crate::{Observer, Progress, machine};

const PROMPT: usize = 256;
const STEPS: usize = 32;
const STREAMS: usize = 8;
/// What each of several streams has read before it is timed.
const STREAM_PROMPT: usize = 8;
const WIDTH: usize = 4;
const QUESTIONS: usize = 32;
const QUESTION_TOKENS: usize = 34;

/// The peers and the grid of [`peers`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeersOptions {
    /// The folder of `llama-bench`, `llama-batched-bench` and `llama-server`.
    pub llama: Option<PathBuf>,
    /// The same weights for llama.cpp, of which the fastest counts. By default the model itself.
    pub gguf: Vec<PathBuf>,
    /// A Python with torch and transformers.
    pub python: Option<PathBuf>,
    /// Also times a prompt of this length, and one stream after a quarter and after all of it.
    pub context: Option<usize>,
    /// The rounds.
    pub samples: usize,
    /// Races one stream with and without speculation, instead of the other workloads.
    pub speculation: Option<SpeculationRace>,
    /// Races a decision model's answers over HTTP, instead of the other workloads.
    pub decisions: bool,
}

impl Default for PeersOptions {
    fn default() -> Self {
        Self {
            llama: None,
            gguf: Vec::new(),
            python: None,
            context: None,
            samples: 3,
            speculation: None,
            decisions: false,
        }
    }
}

impl PeersOptions {
    /// With a context of 4,096 tokens, and more rounds.
    pub fn full() -> Self {
        Self { context: Some(4096), samples: 5, ..Self::default() }
    }
}

/// Times a prompt, one stream, eight streams and a pass of width 4 and, beside transformers,
/// questions about one text. Nothing speculates in those.
pub fn peers(engine: &Engine, options: &PeersOptions, observer: Observer) -> Result<PeersReport> {
    check_counts("samples", &[options.samples])?;
    let (with_cache, engine, checkpoint) = (engine, &engine.without_cache(), engine.checkpoint());
    let own_file = checkpoint.path().filter(|path| path.is_file()).map(PathBuf::from);
    let files =
        if options.gguf.is_empty() { Vec::from_iter(own_file) } else { options.gguf.clone() };
    let python = options.python.as_ref().map(|python| {
        let folder = checkpoint.path().filter(|path| path.is_dir());
        folder.map(|folder| (python, folder)).ok_or_else(|| {
            Error::input("transformers needs a safetensors checkpoint; name one, or no Python")
                .with_detail(ErrorDetail::Settings(&["python"]))
        })
    });
    let python = python.transpose()?;
    if options.llama.is_some() && files.is_empty() {
        let error = Error::input("llama.cpp needs the same weights as a GGUF file; name one");
        return Err(error.with_detail(ErrorDetail::Settings(&["gguf"])));
    }
    engine
        .model()
        .info()
        .check_length(options.context.unwrap_or(PROMPT).saturating_add(QUESTION_TOKENS))?;

    let mut report = PeersReport::default();
    report.run = machine::describe(engine, "peers");
    let active_mb = checkpoint.active_bytes() as f64 / 1e6;
    report.active_weights_mb = (active_mb != report.run.weights_mb).then_some(active_mb);
    if options.llama.is_none() && python.is_none() {
        report.warnings.push("No peer ran; name llama.cpp's folder, or a Python.".to_owned());
    }
    let llama = options.llama.as_deref().map(|folder| (folder, &files[..]));
    if let Some(race) = &options.speculation {
        return speculation::run(engine, race, llama, report, observer);
    } else if options.decisions {
        return decisions::run(with_cache, options.samples, llama, report, observer);
    }
    let runs = options.samples
        * (1 + 3 * options.llama.iter().count() * files.len() + 4 * python.iter().count());
    let tokens = 3 * PROMPT
        + options.context.unwrap_or(0)
        + python.map_or(0, |_| QUESTIONS * QUESTION_TOKENS);
    observer(Progress::Estimate(Pace::measure(engine)?.estimate(runs * tokens, runs * 3 * STEPS)))?;

    for _ in 0..options.samples {
        let mut record = |workload: &str, rate: f64| report.record(workload, "furcate", "", rate);
        let prompt = chain(&tokens_of(engine, 0, PROMPT));
        record(
            "prompt",
            PROMPT as f64 / sample(|| engine.evaluate(prompt, Strategy::Shared))?.seconds,
        );
        let shared_before = probe::shared_time();
        let one_stream = steps(engine, vec![engine.model().empty_state()], 1)?;
        let shared =
            (probe::shared_time() - shared_before).as_secs_f64() * one_stream / STEPS as f64;
        record("one stream", one_stream);
        let prompts = (0..STREAMS).map(|seed| tokens_of(engine, seed, STREAM_PROMPT));
        let states = prompts.clone().map(|own| extend(engine, engine.model().empty_state(), &own));
        record("eight streams", steps(engine, states.collect::<Result<_>>()?, 1)?);
        record("eight callers", callers::rate(engine, prompts, STEPS)?);
        record("width 4", steps(engine, vec![engine.model().empty_state()], WIDTH)?);
        if let Some(len) = options.context {
            let tokens = tokens_of(engine, 0, len);
            let (first, rest) = tokens.split_at(len / 4);
            let read = sample(|| {
                let quarter = extend(engine, engine.model().empty_state(), first)?;
                Ok([(first.len(), quarter.clone()), (len, extend(engine, quarter, rest)?)])
            })?;
            record(&format!("prompt of {len}"), len as f64 / read.seconds);
            for (len, state) in read.result {
                record(&format!("one stream at {len}"), steps(engine, vec![state], 1)?);
            }
        }
        if let Some((python, folder)) = python {
            record("questions", questions(engine)?);
            others::transformers(python, folder, &mut report)?;
        }
        if checkpoint.device() == Device::Cpu && checkpoint.threads() > 1 {
            report.serial_shares.push(1.0 - shared);
        }
        for (folder, file) in
            options.llama.iter().flat_map(|folder| files.iter().map(move |file| (folder, file)))
        {
            others::llama(folder, file, options.context, &mut report)?;
        }
        machine::note_gpu(engine, &mut report.run);
        observer(Progress::Partial(&report))?;
    }
    report.run.complete = true;
    Ok(report)
}

fn tokens_of(engine: &Engine, seed: usize, count: usize) -> Vec<u32> {
    Stream::new(seed as u64).tokens(count, engine.model().info().vocab_size)
}

fn extend(engine: &Engine, state: QwenState, tokens: &[u32]) -> Result<QwenState> {
    tokens.chunks(engine.limits().pass_tokens).try_fold(state, |state, chunk| {
        let mut forest = Forest::new();
        let root = forest.root(state);
        let end = forest.extend(root, chunk);
        let kept = forest.keep(end);
        Ok(engine.model().forward(forest)?.take_state(kept))
    })
}

/// The rate of passes that add `width` tokens to each state, and pick a token after every one.
fn steps(engine: &Engine, mut states: Vec<QwenState>, width: usize) -> Result<f64> {
    let (count, greedy) = (states.len() * STEPS, Read::Sample(Sampling::default().draw(&[], 0)));
    let timed = sample(|| {
        for step in 0..STEPS / width {
            let mut forest = Forest::new();
            let kept = Vec::from_iter(states.drain(..).map(|state| {
                let root = forest.root(state);
                let end = forest.extend(root, &tokens_of(engine, step, width));
                (0..width).for_each(|row| _ = forest.read(end, row, greedy.clone()));
                forest.keep(end)
            }));
            let mut output = engine.model().forward(forest)?;
            states.extend(kept.into_iter().map(|id| output.take_state(id)));
        }
        Ok(())
    });
    Ok(count as f64 / timed?.seconds)
}

fn questions(engine: &Engine) -> Result<f64> {
    let mut trie = Trie::new();
    let text = trie.extend(Cursor::START, &tokens_of(engine, 0, PROMPT));
    for first in 0..QUESTIONS {
        // Each starts with a token of its own, or the trie would merge them.
        let end = trie.extend(
            text,
            &[vec![first as u32], tokens_of(engine, first, QUESTION_TOKENS - 1)].concat(),
        );
        trie.read(end, &[0, 1, 2, 3]);
    }
    Ok(trie.token_count() as f64 / sample(|| engine.evaluate(trie, Strategy::Shared))?.seconds)
}
