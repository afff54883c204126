//! One stream with and without speculation, in furcate and in llama.cpp's server.

use furcate_core::{Error, Result};
use furcate_engine::{Constraint, Engine, GenerateRequest, Speculate};
use furcate_report::peers::{PeersReport, Stream};

use super::entrants::Entrant;
use super::llama_tuning::{TunedServer, start_tuned_servers};
use super::options::SpeculationRace;
use super::prompts::{KINDS, ORDERS, PROMPTS_PER_KIND, order_schema};
use crate::drafters::with_policy;
use crate::machine;
use crate::measure::{Speed, Work, check_counts, output_bits};
use crate::progress::{Observer, Progress};
use crate::race::{RaceResult, race};
use crate::workloads::{self, NamedRequest};

/// llama.cpp's settings are compared on so many of `bench mtp`'s prompts, and tokens of each.
const TUNING_PROMPTS: usize = 3;
const TUNING_TOKENS: usize = 40;
/// Enough for any layout of the schema's object.
const SCHEMA_TOKENS: usize = 256;
const SEED: u64 = 1;
/// Keeps the rate of an output of one token at zero.
const MIN_DECODE_SECONDS: f64 = 1e-9;
/// For the estimate only. llama.cpp has three servers, and about one more run for its tuning.
const ASSUMED_PROMPT_TOKENS: usize = 60;
const FURCATE_RUNS_PER_PROMPT: usize = 2;
const LLAMA_RUNS_PER_PROMPT: usize = 4;

pub(super) fn run(
    engine: &Engine,
    options: &SpeculationRace,
    llama: Option<&Entrant>,
    mut report: PeersReport,
    observer: Observer,
) -> Result<PeersReport> {
    check_counts("max_tokens", &[options.max_tokens])?;
    if engine.checkpoint().is_random() {
        let message = "speculation on random weights means nothing; name a real model";
        return Err(Error::input(message));
    }
    let prompts = prompts(engine, options);
    prompts[0].request.sampling.check()?;
    let runs =
        prompts.len() * (FURCATE_RUNS_PER_PROMPT + llama.map_or(0, |_| LLAMA_RUNS_PER_PROMPT));
    let work = Work {
        tokens: runs * ASSUMED_PROMPT_TOKENS,
        decode_steps: runs * options.max_tokens,
    };
    observer(Progress::Estimate(Speed::measure(engine)?.estimate(work)))?;

    let mut servers = Vec::new();
    if let Some(llama) = llama {
        let mut tuning = Vec::new();
        for (_, text) in &workloads::SPECULATION[..TUNING_PROMPTS] {
            tuning.push(request(engine, options, text, TUNING_TOKENS));
        }
        servers = start_tuned_servers(engine, llama, &options.draft_gguf, &tuning)?;
    }
    let mut steppers = [
        engine.stepper(&with_policy(Speculate::Off)),
        engine.stepper(&options.generate),
    ];
    for prompt in &prompts {
        let results = race(&mut steppers, &prompt.request)?;
        let plain = &results[0];
        let speculative = &results[1];
        record_furcate(&mut report, &prompt.name, Stream::PLAIN, plain, plain);
        record_furcate(
            &mut report,
            &prompt.name,
            &speculative.drafter,
            speculative,
            plain,
        );
        time_llama(engine, &servers, prompt, plain, &mut report)?;
        machine::observe(engine, &mut report.run);
        observer(Progress::Partial(&report))?;
    }
    report
        .settings
        .insert("temperature".into(), options.temperature.to_string());
    report.run.complete = true;
    Ok(report)
}

fn request(
    engine: &Engine,
    options: &SpeculationRace,
    text: &str,
    max_tokens: usize,
) -> GenerateRequest {
    let mut request = workloads::request(engine, text, max_tokens);
    request.stop.ignore_end_tokens = false;
    request
        .with_temperature(options.temperature)
        .with_seed(SEED)
}

/// Each is named after its kind. The kinds take turns, so that an interrupted run has all of them.
fn prompts(engine: &Engine, options: &SpeculationRace) -> Vec<NamedRequest> {
    let mut prompts = Vec::new();
    if options.schema {
        let schema = order_schema();
        for order in ORDERS {
            let text = format!("Give this order as JSON with the schema {schema}.\n\n{order}");
            let request = request(engine, options, &text, SCHEMA_TOKENS)
                .with_constraint(Constraint::JsonSchema(schema.clone()));
            prompts.push(NamedRequest {
                name: "schema".to_owned(),
                request,
            });
        }
        return prompts;
    }
    for index in 0..PROMPTS_PER_KIND {
        for (kind, texts) in KINDS {
            let request = request(engine, options, texts[index], options.max_tokens);
            prompts.push(NamedRequest {
                name: kind.to_owned(),
                request,
            });
        }
    }
    prompts
}

fn record_furcate(
    report: &mut PeersReport,
    kind: &str,
    drafting: &str,
    result: &RaceResult,
    plain: &RaceResult,
) {
    let seconds = result.times.decode_seconds.max(MIN_DECODE_SECONDS);
    let rate = result.decoded_tokens() as f64 / seconds;
    let is_same = output_bits(&result.completion) == output_bits(&plain.completion);
    report
        .stream_mut(kind, "furcate", drafting)
        .record(rate, is_same);
}

/// The first server does not speculate, so the others' texts are compared with its own.
fn time_llama(
    engine: &Engine,
    servers: &[TunedServer],
    prompt: &NamedRequest,
    furcate_plain: &RaceResult,
    report: &mut PeersReport,
) -> Result<()> {
    let tokens = engine.prompt_tokens(&prompt.request.start)?;
    let mut plain_text = None;
    for TunedServer { drafting, server } in servers {
        let completion = server.complete(&tokens, &prompt.request)?;
        // It lays a schema's JSON out in other tokens, so both engines' rates count furcate's.
        let rate = if prompt.request.structure.constraint.is_some() {
            furcate_plain.decoded_tokens() as f64 / completion.decode_seconds
        } else {
            completion.tokens_per_second
        };
        let plain_text = plain_text.get_or_insert_with(|| completion.text.clone());
        let is_same = completion.text == *plain_text;
        report
            .stream_mut(&prompt.name, "llama.cpp", drafting)
            .record(rate, is_same);
        report
            .settings
            .insert(format!("llama.cpp, {drafting}"), server.settings.describe());
    }
    Ok(())
}
