//! The rate of generation, for one stream and for waves of several.

mod remote;

use std::time::Instant;

use furcate_core::{Completion, Finish, Result};
use furcate_engine::{Engine, Event, GenerateOptions, GenerateRequest, Speculate};
use furcate_report::Run;
use furcate_report::decode::{DecodeReport, Request};

pub use self::remote::decode_remote;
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
        Self {
            max_tokens: 512,
            waves: vec![4],
            samples: 5,
            ..Self::default()
        }
    }
}

/// One request of a wave, with the time that each of its pieces came and its tokens.
struct Streamed {
    line: Request,
    pieces: Vec<(f64, f64)>,
}

/// The named requests, and how many of the first ones make up the waves.
struct Workload<'a> {
    options: &'a DecodeOptions,
    prompts: Vec<(String, GenerateRequest)>,
    in_waves: usize,
}

/// Times each prompt alone, and waves of them together.
pub fn decode(
    engine: &Engine,
    options: &DecodeOptions,
    observer: Observer,
) -> Result<DecodeReport> {
    let engine = &engine.without_cache();
    let workload = Workload::new(options, |text| workloads::request(engine, text, 1))?;
    // Random weights repeat one token, which any drafter would guess.
    let mut generate = options.generate.clone();
    if engine.checkpoint().is_random() {
        generate.speculation.policy = Speculate::Off;
    }
    let (run, (streams, steps)) = (machine::describe(engine, "decode"), workload.size());
    observer(Progress::Estimate(
        Pace::measure(engine)?.estimate(streams * (60 + options.max_tokens / 2), steps),
    ))?;
    workload.measure(run, observer, |requests, run| {
        let streams = stream(engine, &generate, requests);
        machine::note_gpu(engine, run);
        streams
    })
}

impl<'a> Workload<'a> {
    /// `request` makes a built-in one from its text.
    fn new(options: &'a DecodeOptions, request: impl Fn(&str) -> GenerateRequest) -> Result<Self> {
        check_counts("max_tokens", &[options.max_tokens])?;
        check_counts("waves", &options.waves)?;
        check_counts("samples", &[options.samples])?;
        let (mut prompts, mut in_waves) = (options.prompts.clone(), options.prompts.len());
        if prompts.is_empty() {
            let texts = [
                ("prose", workloads::PROSE),
                ("code", workloads::CODE),
                ("chat_sampled", workloads::CHAT),
                ("prose2", workloads::OTHER_PROSE),
            ];
            (prompts, in_waves) = (
                texts
                    .map(|(name, text)| (name.to_owned(), request(text)))
                    .into(),
                2,
            );
            let sampling = &mut prompts[2].1.sampling;
            (sampling.temperature, sampling.top_p, sampling.seed) = (0.7, 0.9, 42);
        }
        for (_, request) in &mut prompts {
            (request.stop.max_tokens, request.stop.ignore_end_tokens) = (options.max_tokens, true);
            request.stop.strings.clear();
        }
        Ok(Self {
            options,
            prompts,
            in_waves,
        })
    }

    /// Its requests, and its steps of decoding.
    fn size(&self) -> (usize, usize) {
        let DecodeOptions {
            samples,
            waves,
            max_tokens,
            ..
        } = self.options;
        (
            samples * (self.prompts.len() + waves.iter().sum::<usize>()),
            samples * (self.prompts.len() + waves.len()) * max_tokens,
        )
    }

    fn measure(
        &self,
        run: Run,
        observer: Observer,
        stream: impl Fn(&[&GenerateRequest], &mut Run) -> Result<Vec<Streamed>>,
    ) -> Result<DecodeReport> {
        let mut report = DecodeReport::default();
        report.run = run;
        let alone = self.prompts.iter().map(|prompt| vec![prompt]);
        let waves = self.options.waves.iter().map(|&size| {
            self.prompts[..self.in_waves]
                .iter()
                .cycle()
                .take(size)
                .collect()
        });
        let groups: Vec<Vec<_>> = alone.chain(waves).collect();
        for (round, group) in
            (0..self.options.samples).flat_map(|round| std::iter::repeat(round).zip(&groups))
        {
            let streams = stream(
                &Vec::from_iter(group.iter().map(|(_, request)| request)),
                &mut report.run,
            )?;
            let combined = combined_rate(&streams);
            for ((name, _), streamed) in group.iter().zip(streams) {
                let ((first, last), mut line) = (streamed.times(), streamed.line);
                line.set_times(first, last);
                (line.workload, line.max_tokens, line.combined_decode_tps) =
                    (name.clone(), self.options.max_tokens, combined);
                (line.tag, line.rep, line.wave) = match group.len() {
                    1 => (format!("c1-{name}"), Some(round), None),
                    size => (format!("c{size}"), None, Some(round)),
                };
                report.requests.push(line);
            }
            observer(Progress::Partial(&report))?;
        }
        report.run.complete = true;
        Ok(report)
    }
}

/// Runs `requests` all at once.
fn stream(
    engine: &Engine,
    options: &GenerateOptions,
    requests: &[&GenerateRequest],
) -> Result<Vec<Streamed>> {
    let mut generator = engine
        .with_limits(|limits| limits.batch_size = requests.len())
        .generator(options);
    let start = Instant::now();
    let ids = requests
        .iter()
        .map(|request| generator.submit(request))
        .collect::<Result<Vec<_>>>()?;
    let mut streams = vec![(None, Vec::new()); ids.len()];
    while !generator.is_idle() {
        let (events, now) = (generator.step(), start.elapsed().as_secs_f64());
        for (id, event) in events {
            let (completion, pieces) = &mut streams[ids.partition_point(|&earlier| earlier < id)];
            match event? {
                Event::Piece(piece) => pieces.push((now, piece.tokens.len() as f64)),
                Event::Done(done) => *completion = Some(done),
                _ => {}
            }
        }
    }
    Ok(streams
        .into_iter()
        .filter_map(|(done, pieces)| {
            Some(Streamed {
                line: line(&done?, options),
                pieces,
            })
        })
        .collect())
}

impl Streamed {
    /// The seconds to the first token, and to the last.
    fn times(&self) -> (f64, f64) {
        (self.pieces[0].0, self.pieces[self.pieces.len() - 1].0)
    }
}

fn line_of_text(text: &str) -> Request {
    let mut line = Request::default();
    (line.text_head, line.text_sha) = (text.chars().take(160).collect(), short_hash(text));
    line
}

fn line(completion: &Completion, options: &GenerateOptions) -> Request {
    let mut line = line_of_text(&completion.text);
    line.finish = if completion.finish == Finish::Stop {
        "stop"
    } else {
        "length"
    }
    .to_owned();
    (line.prompt_tokens, line.completion_tokens) =
        (completion.prompt_tokens, completion.completion_tokens);
    line.output_sha = Some(short_hash(output_bits(completion)));
    line.policy = Some(options.speculation.policy.to_string());
    line.drafted_tokens = completion.speculation.map(|counters| counters.drafted);
    line.accepted_tokens = completion.speculation.map(|counters| counters.accepted);
    line
}

fn combined_rate(streams: &[Streamed]) -> Option<f64> {
    let (start, end) = streams
        .iter()
        .map(Streamed::times)
        .reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))?;
    let later = streams
        .iter()
        .flat_map(|stream| &stream.pieces)
        .filter(|(time, _)| *time > start);
    (end > start).then(|| later.map(|(_, tokens)| tokens).sum::<f64>() / (end - start))
}
