//! Runs the workload of `bench decode` on an engine in this process.

use std::time::Instant;

use furcate_core::{Completion, Finish, Result};
use furcate_engine::{Engine, GenerateOptions, GenerateRequest, Speculate};
use furcate_report::decode::{DecodeReport, Request};

use super::workload::{Arrival, DecodeOptions, Streamed, Workload, line_with_text};
use crate::measure::{Speed, Work, output_bits, short_hash};
use crate::progress::{Observer, Progress};
use crate::{machine, workloads};

/// For the estimate only.
const ASSUMED_PROMPT_TOKENS: usize = 60;

/// Times each prompt alone, and waves of them together.
pub fn decode(
    engine: &Engine,
    options: &DecodeOptions,
    observer: Observer,
) -> Result<DecodeReport> {
    let engine = &engine.without_cache();
    let workload = Workload::new(options, &|text| workloads::request(engine, text, 1))?;
    let mut generate = options.generate.clone();
    // Random weights repeat one token, which any drafter would guess.
    if engine.checkpoint().is_random() {
        generate.speculation.policy = Speculate::Off;
    }
    let run = machine::describe(engine, "decode");
    let work = Work {
        tokens: workload.request_count() * (ASSUMED_PROMPT_TOKENS + options.max_tokens / 2),
        decode_steps: workload.decode_steps(),
    };
    observer(Progress::Estimate(Speed::measure(engine)?.estimate(work)))?;
    workload.measure(run, observer, &|requests, run| {
        let streams = run_wave(engine, &generate, requests);
        machine::observe(engine, run);
        streams
    })
}

/// Runs `requests` in one batch. A piece arrives when the pass that made it ends.
fn run_wave(
    engine: &Engine,
    options: &GenerateOptions,
    requests: &[&GenerateRequest],
) -> Result<Vec<Streamed>> {
    let engine = engine.with_limits(|limits| limits.batch_size = requests.len());
    let mut stepper = engine.stepper(options);
    let start = Instant::now();
    let mut running = Vec::new();
    for &request in requests {
        running.push((stepper.submit(request.clone())?, Vec::new()));
    }
    while !stepper.is_idle() {
        stepper.step();
        let seconds = start.elapsed().as_secs_f64();
        for (ticket, arrivals) in &mut running {
            while let Some(piece) = ticket.try_piece() {
                let tokens = piece.tokens.len() as f64;
                arrivals.push(Arrival { seconds, tokens });
            }
        }
    }
    let mut streams = Vec::new();
    for (ticket, arrivals) in running {
        let line = line(&ticket.wait()?, options);
        streams.push(Streamed { line, arrivals });
    }
    Ok(streams)
}

fn line(completion: &Completion, options: &GenerateOptions) -> Request {
    let finish = match completion.finish {
        Finish::Stop => "stop",
        _ => "length",
    };
    let mut line = line_with_text(&completion.text);
    line.finish = finish.to_owned();
    line.prompt_tokens = completion.prompt_tokens;
    line.completion_tokens = completion.completion_tokens;
    line.output_sha = Some(short_hash(&output_bits(completion)));
    line.policy = Some(options.speculation.policy.to_string());
    line.drafted_tokens = completion.speculation.map(|counters| counters.drafted);
    line.accepted_tokens = completion.speculation.map(|counters| counters.accepted);
    line
}
