//! The requests of `bench decode`, and the lines that they give, whichever engine runs them.

use furcate_core::Result;
use furcate_engine::{GenerateOptions, GenerateRequest};
use furcate_report::Run;
use furcate_report::decode::{DecodeReport, Request};

use crate::measure::{check_counts, short_hash};
use crate::progress::{Observer, Progress};
use crate::workloads::{self, NamedRequest};

/// How much of each output a report quotes.
const QUOTED_CHARS: usize = 160;
/// The first of the built-in prompts make up the waves.
const BUILT_IN_WAVE_PROMPTS: usize = 2;

/// The grid of [`decode`](crate::decode).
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

/// One request that was streamed to its end.
pub(super) struct Streamed {
    /// Its line of the report, without the times.
    pub line: Request,
    /// There is at least one.
    pub arrivals: Vec<Arrival>,
}

/// One piece of a stream.
pub(super) struct Arrival {
    /// Since the start of its wave.
    pub seconds: f64,
    pub tokens: f64,
}

impl Streamed {
    pub fn first_token_seconds(&self) -> f64 {
        self.arrivals[0].seconds
    }

    pub fn last_token_seconds(&self) -> f64 {
        self.arrivals[self.arrivals.len() - 1].seconds
    }
}

/// Runs some requests all at once. It may bring the run's description up to date.
pub(super) type RunWave<'a> = &'a dyn Fn(&[&GenerateRequest], &mut Run) -> Result<Vec<Streamed>>;

pub(super) struct Workload<'a> {
    options: &'a DecodeOptions,
    pub prompts: Vec<NamedRequest>,
    /// How many of the first prompts take turns in the waves.
    wave_prompts: usize,
}

impl<'a> Workload<'a> {
    /// `request_for` makes a built-in request from its text.
    pub fn new(
        options: &'a DecodeOptions,
        request_for: &dyn Fn(&str) -> GenerateRequest,
    ) -> Result<Self> {
        check_counts("max_tokens", &[options.max_tokens])?;
        check_counts("waves", &options.waves)?;
        check_counts("samples", &[options.samples])?;
        let mut given = options.prompts.clone();
        let mut wave_prompts = given.len();
        if given.is_empty() {
            given = built_in_prompts(request_for);
            wave_prompts = BUILT_IN_WAVE_PROMPTS;
        }
        let mut prompts = Vec::new();
        for (name, mut request) in given {
            request.stop.max_tokens = options.max_tokens;
            request.stop.ignore_end_tokens = true;
            request.stop.strings.clear();
            workloads::make_repeatable(&mut request);
            prompts.push(NamedRequest { name, request });
        }
        Ok(Self {
            options,
            prompts,
            wave_prompts,
        })
    }

    pub fn request_count(&self) -> usize {
        let in_waves: usize = self.options.waves.iter().sum();
        self.options.samples * (self.prompts.len() + in_waves)
    }

    /// A wave's requests share their steps.
    pub fn decode_steps(&self) -> usize {
        let groups = self.prompts.len() + self.options.waves.len();
        self.options.samples * groups * self.options.max_tokens
    }

    /// Each prompt alone, and then each wave.
    fn groups(&self) -> Vec<Vec<&NamedRequest>> {
        let mut groups: Vec<Vec<_>> = self.prompts.iter().map(|prompt| vec![prompt]).collect();
        for &size in &self.options.waves {
            let in_turn = self.prompts[..self.wave_prompts].iter().cycle();
            groups.push(in_turn.take(size).collect());
        }
        groups
    }

    pub fn measure(&self, run: Run, observer: Observer, run_wave: RunWave) -> Result<DecodeReport> {
        let mut report = DecodeReport::default();
        report.run = run;
        for round in 0..self.options.samples {
            for group in self.groups() {
                let requests: Vec<_> = group.iter().map(|prompt| &prompt.request).collect();
                let streams = run_wave(&requests, &mut report.run)?;
                report.requests.extend(self.lines(&group, &streams, round));
                observer(Progress::Partial(&report))?;
            }
        }
        report.run.complete = true;
        Ok(report)
    }

    fn lines(&self, group: &[&NamedRequest], streams: &[Streamed], round: usize) -> Vec<Request> {
        let combined_rate = combined_rate(streams);
        let mut lines = Vec::new();
        for (prompt, stream) in group.iter().zip(streams) {
            let mut line = stream.line.clone();
            line.set_times(stream.first_token_seconds(), stream.last_token_seconds());
            line.workload = prompt.name.clone();
            line.max_tokens = self.options.max_tokens;
            line.combined_decode_tps = combined_rate;
            if group.len() == 1 {
                line.tag = format!("c1-{}", prompt.name);
                line.rep = Some(round);
            } else {
                line.tag = format!("c{}", group.len());
                line.wave = Some(round);
            }
            lines.push(line);
        }
        lines
    }
}

fn built_in_prompts(
    request_for: &dyn Fn(&str) -> GenerateRequest,
) -> Vec<(String, GenerateRequest)> {
    let sampled = request_for(workloads::CHAT)
        .with_temperature(0.7)
        .with_top_p(0.9)
        .with_seed(42);
    vec![
        ("prose".to_owned(), request_for(workloads::PROSE)),
        ("code".to_owned(), request_for(workloads::CODE)),
        ("chat_sampled".to_owned(), sampled),
        ("prose2".to_owned(), request_for(workloads::OTHER_PROSE)),
    ]
}

/// A line that so far has only its text.
pub(super) fn line_with_text(text: &str) -> Request {
    let mut line = Request::default();
    line.text_head = text.chars().take(QUOTED_CHARS).collect();
    line.text_sha = short_hash(text.as_bytes());
    line
}

/// The tokens a second of all streams together, from when each has its first token.
fn combined_rate(streams: &[Streamed]) -> Option<f64> {
    let start = streams
        .iter()
        .map(Streamed::first_token_seconds)
        .reduce(f64::max)?;
    let end = streams
        .iter()
        .map(Streamed::last_token_seconds)
        .reduce(f64::max)?;
    let arrivals = streams.iter().flat_map(|stream| &stream.arrivals);
    let after_start = arrivals.filter(|arrival| arrival.seconds > start);
    let tokens: f64 = after_start.map(|arrival| arrival.tokens).sum();
    (end > start).then(|| tokens / (end - start))
}

#[test]
fn a_sampled_prompt_without_a_seed_gets_one() {
    let mut options = DecodeOptions::default();
    let sampled = GenerateRequest::prompt("a").with_temperature(1.0);
    options.prompts = vec![("a".to_owned(), sampled)];
    let workload = Workload::new(&options, &|text| GenerateRequest::prompt(text)).unwrap();
    assert_eq!(workload.prompts[0].request.sampling.seed, Some(0));
}
