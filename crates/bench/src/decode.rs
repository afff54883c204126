//! The rate of generation, for one stream and for waves of several.

use std::time::Instant;

use furcate_core::{Completion, Finish, Result};
use furcate_engine::{Engine, Event, GenerateOptions, GenerateRequest, Speculate};
use furcate_report::decode::{DecodeReport, Request};

use crate::measure::{Pace, check_counts, output_bits, short_hash};
use crate::{Observer, Progress, machine, workloads};

/// The grid of [`decode`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DecodeOptions {
    /// Named requests, instead of the built-in ones. Each runs alone, and they take turns in waves.
    pub prompts: Vec<(String, GenerateRequest)>,
    /// The tokens of each request. End tokens and stop strings do not cut it short.
    pub max_tokens: usize,
    /// The sizes of the waves.
    pub waves: Vec<usize>,
    /// How often each request and each wave runs.
    pub samples: usize,
    /// How the requests are run. Random weights never speculate.
    pub generate: GenerateOptions,
}

impl Default for DecodeOptions {
    fn default() -> Self {
        Self {
            prompts: Vec::new(),
            max_tokens: 48,
            waves: vec![4, 8],
            samples: 2,
            generate: GenerateOptions::default(),
        }
    }
}

impl DecodeOptions {
    /// The published run's grid.
    pub fn full() -> Self {
        Self { max_tokens: 512, waves: vec![4], samples: 5, ..Self::default() }
    }
}

/// One request of a wave, with the time that each of its pieces came and its length.
pub(crate) struct Streamed {
    pub completion: Completion,
    pub pieces: Vec<(f64, usize)>,
}

/// Times each prompt alone, and waves of them together.
pub fn decode(
    engine: &Engine,
    options: &DecodeOptions,
    observer: Observer,
) -> Result<DecodeReport> {
    check_counts("max_tokens", &[options.max_tokens])?;
    check_counts("waves", &options.waves)?;
    check_counts("samples", &[options.samples])?;
    let engine = &engine.without_cache();
    let (prompts, in_waves) = prompts(engine, options);
    // Random weights repeat one token, which any drafter would guess.
    let mut generate = options.generate.clone();
    if engine.checkpoint().is_random() {
        generate.speculation.policy = Speculate::Off;
    }
    let mut report = DecodeReport::default();
    report.run = machine::describe(engine, "decode");
    let streams = options.samples * (prompts.len() + options.waves.iter().sum::<usize>());
    let steps = options.samples * (prompts.len() + options.waves.len()) * options.max_tokens;
    observer(Progress::Estimate(
        Pace::measure(engine)?.estimate(streams * (60 + options.max_tokens / 2), steps),
    ))?;

    let alone = prompts.iter().map(|prompt| vec![prompt]);
    let waves =
        options.waves.iter().map(|&size| prompts[..in_waves].iter().cycle().take(size).collect());
    let groups: Vec<Vec<_>> = alone.chain(waves).collect();
    for round in 0..options.samples {
        for group in &groups {
            let requests: Vec<_> = group.iter().map(|(_, request)| request).collect();
            let streams = stream(engine, &generate, &requests)?;
            for ((name, _), streamed) in group.iter().zip(&streams) {
                let mut line = line(streamed);
                (line.workload, line.max_tokens) = (name.clone(), options.max_tokens);
                (line.tag, line.rep, line.wave) = match group.len() {
                    1 => (format!("c1-{name}"), Some(round), None),
                    size => (format!("c{size}"), None, Some(round)),
                };
                line.combined_decode_tps = combined_rate(&streams);
                line.policy = Some(generate.speculation.policy.to_string());
                report.requests.push(line);
            }
            machine::note_gpu(engine, &mut report.run);
            observer(Progress::Partial(&report))?;
        }
    }
    report.run.complete = true;
    Ok(report)
}

/// The requests, and how many of the first ones make up the waves.
fn prompts(engine: &Engine, options: &DecodeOptions) -> (Vec<(String, GenerateRequest)>, usize) {
    let mut given = options.prompts.clone();
    for (_, request) in &mut given {
        (request.stop.max_tokens, request.stop.ignore_end_tokens) = (options.max_tokens, true);
        request.stop.strings.clear();
    }
    if !given.is_empty() {
        let count = given.len();
        return (given, count);
    }
    let named =
        |name: &str, text| (name.to_owned(), workloads::request(engine, text, options.max_tokens));
    let mut sampled = named("chat_sampled", workloads::CHAT);
    (sampled.1.sampling.temperature, sampled.1.sampling.top_p, sampled.1.sampling.seed) =
        (0.7, 0.9, 42);
    (
        vec![
            named("prose", workloads::PROSE),
            named("code", workloads::CODE),
            sampled,
            named("prose2", workloads::OTHER_PROSE),
        ],
        2,
    )
}

/// Runs `requests` all at once.
pub(crate) fn stream(
    engine: &Engine,
    options: &GenerateOptions,
    requests: &[&GenerateRequest],
) -> Result<Vec<Streamed>> {
    let mut generator =
        engine.with_limits(|limits| limits.batch_size = requests.len()).generator(options);
    let start = Instant::now();
    let ids =
        requests.iter().map(|request| generator.submit(request)).collect::<Result<Vec<_>>>()?;
    let mut streams = vec![(None, Vec::new()); ids.len()];
    while !generator.is_idle() {
        let (events, now) = (generator.step(), start.elapsed().as_secs_f64());
        for (id, event) in events {
            let (completion, pieces) = &mut streams[ids.partition_point(|&earlier| earlier < id)];
            match event? {
                Event::Piece(piece) => pieces.push((now, piece.tokens.len())),
                Event::Done(done) => *completion = Some(done),
                _ => {}
            }
        }
    }
    Ok(streams
        .into_iter()
        .filter_map(|(done, pieces)| Some(Streamed { completion: done?, pieces }))
        .collect())
}

impl Streamed {
    /// The seconds to the first token, and to the last.
    pub fn times(&self) -> (f64, f64) {
        (self.pieces[0].0, self.pieces[self.pieces.len() - 1].0)
    }
}

fn line(streamed: &Streamed) -> Request {
    let completion = &streamed.completion;
    let mut line = Request::default();
    line.finish = if completion.finish == Finish::Stop { "stop" } else { "length" }.to_owned();
    (line.prompt_tokens, line.completion_tokens) =
        (completion.prompt_tokens, completion.completion_tokens);
    line.text_head = completion.text.chars().take(160).collect();
    (line.text_sha, line.output_sha) =
        (short_hash(&completion.text), Some(short_hash(output_bits(completion))));
    line.drafted_tokens = completion.speculation.map(|counters| counters.drafted);
    line.accepted_tokens = completion.speculation.map(|counters| counters.accepted);
    let (first, last) = streamed.times();
    line.set_times(first, last);
    line
}

fn combined_rate(streams: &[Streamed]) -> Option<f64> {
    let (start, end) =
        streams.iter().map(Streamed::times).reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))?;
    let later = streams.iter().flat_map(|stream| &stream.pieces).filter(|(time, _)| *time > start);
    (end > start).then(|| later.map(|(_, tokens)| tokens).sum::<usize>() as f64 / (end - start))
}
