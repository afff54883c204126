//! One stream with and without speculation, in furcate and in llama.cpp's server.

use std::path::{Path, PathBuf};

use furcate_core::{Error, Result};
use furcate_engine::{Constraint, Engine, GenerateOptions, GenerateRequest, Speculate};
use furcate_report::median;
use furcate_report::peers::{PeersReport, Stream};

use super::llama_server::{LlamaServer, Settings};
use super::prompts::{KINDS, ORDERS, order_schema};
use crate::measure::{Pace, check_counts, output_bits};
use crate::mtp::race::race;
use crate::mtp::speculating;
use crate::{Observer, Progress, machine, workloads};

/// The tokens for each prompt on which llama.cpp's settings are compared.
const TUNING_TOKENS: usize = 40;
/// Enough for any layout of the schema's object.
const SCHEMA_TOKENS: usize = 256;
const WITH_MODEL: [&str; 4] = [
    "--spec-draft-n-max 3 --spec-draft-p-min 0",
    "--spec-draft-n-max 3 --spec-draft-p-min 0.4",
    "--spec-draft-n-max 7 --spec-draft-p-min 0.4",
    "--spec-draft-n-max 7 --spec-draft-p-min 0.7",
];
const WITH_NGRAMS: [&str; 2] = [
    "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 3",
    "--spec-type ngram-mod",
];

/// The race of speculation in [`peers`](super::peers).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SpeculationRace {
    /// The draft model for llama.cpp, of which the fastest counts.
    pub draft_gguf: Vec<PathBuf>,
    /// The most tokens to generate for each prompt. An end token stops it sooner.
    pub max_tokens: usize,
    /// Fills a JSON schema of ten short fields, instead of writing prose, math and code.
    pub schema: bool,
    /// Zero is greedy.
    pub temperature: f32,
    /// How furcate speculates.
    pub generate: GenerateOptions,
}

impl Default for SpeculationRace {
    fn default() -> Self {
        Self {
            draft_gguf: Vec::new(),
            max_tokens: 96,
            schema: false,
            temperature: 0.0,
            generate: Default::default(),
        }
    }
}

impl PartialEq for SpeculationRace {
    fn eq(&self, other: &Self) -> bool {
        let numbers = |own: &Self| (own.max_tokens, own.schema, own.temperature.to_bits());
        (&self.draft_gguf, &self.generate, numbers(self))
            == (&other.draft_gguf, &other.generate, numbers(other))
    }
}

impl Eq for SpeculationRace {}

pub(super) fn run(
    engine: &Engine,
    options: &SpeculationRace,
    llama: Option<(&Path, &[PathBuf])>,
    mut report: PeersReport,
    observer: Observer,
) -> Result<PeersReport> {
    check_counts("max_tokens", &[options.max_tokens])?;
    if engine.checkpoint().is_random() {
        return Err(Error::input(
            "speculation on random weights means nothing; name a real model",
        ));
    }
    let request = |text: &str, max_tokens| {
        let mut request = workloads::request(engine, text, max_tokens);
        (request.sampling.temperature, request.sampling.seed) = (options.temperature, 1);
        request.stop.ignore_end_tokens = false;
        request
    };
    request("", 1).sampling.check()?;
    let fill = |order: &str| {
        let text = format!(
            "Give this order as JSON with the schema {}.\n\n{order}",
            order_schema()
        );
        request(&text, SCHEMA_TOKENS).with_constraint(Constraint::JsonSchema(order_schema()))
    };
    let requests = Vec::from_iter((0..ORDERS.len()).flat_map(|nth| {
        match options.schema {
            true => vec![("schema", fill(ORDERS[nth]))],
            false => KINDS
                .map(|(kind, all)| (kind, request(all[nth], options.max_tokens)))
                .into(),
        }
    }));
    let runs = requests.len() * llama.map_or(2, |_| 6);
    observer(Progress::Estimate(
        Pace::measure(engine)?.estimate(60 * runs, options.max_tokens * runs),
    ))?;

    let tuning = Vec::from_iter(
        workloads::SPECULATION[..3]
            .iter()
            .map(|(_, text)| request(text, TUNING_TOKENS)),
    );
    let servers = llama.map(|llama| best_servers(engine, llama, &options.draft_gguf, &tuning));
    let servers = servers.transpose()?.unwrap_or_default();
    let mut generators =
        [&speculating(Speculate::Off, None), &options.generate].map(|own| engine.generator(own));
    for (kind, request) in requests {
        let runs = race(&mut generators, &request)?;
        for (run, speculates) in runs.iter().zip([false, true]) {
            let rate = (run.completion.tokens.len() - 1) as f64 / run.decode_seconds.max(1e-9);
            let is_same = output_bits(&run.completion) == output_bits(&runs[0].completion);
            let drafting = if speculates {
                &run.drafter
            } else {
                Stream::PLAIN
            };
            report.record_stream([kind, "furcate", drafting], rate, is_same);
        }
        let (prompt, mut plain) = (engine.prompt_tokens(&request.start)?, None);
        for (drafting, server) in &servers {
            let (text, rate, seconds) = server.complete(&prompt, &request)?;
            // Its layout takes other tokens, so both rates count those of furcate's.
            let rate = if options.schema {
                (runs[0].completion.tokens.len() - 1) as f64 / seconds
            } else {
                rate
            };
            let is_same = *plain.get_or_insert_with(|| text.clone()) == text;
            report.record_stream([kind, "llama.cpp", drafting], rate, is_same);
            report
                .settings
                .insert(format!("llama.cpp, {drafting}"), server.settings.describe());
        }
        machine::note_gpu(engine, &mut report.run);
        observer(Progress::Partial(&report))?;
    }
    report
        .settings
        .insert("temperature".into(), options.temperature.to_string());
    report.run.complete = true;
    Ok(report)
}

/// A server for plain decoding, and one for each kind of drafting, each at the settings that are
/// fastest on the `tuning` prompts.
fn best_servers(
    engine: &Engine,
    (folder, files): (&Path, &[PathBuf]),
    draft_files: &[PathBuf],
    tuning: &[GenerateRequest],
) -> Result<Vec<(&'static str, LlamaServer)>> {
    let start =
        |settings: &Settings| LlamaServer::start(folder, settings, engine.checkpoint().threads());
    let fastest = |all: Vec<Settings>, tuning: &[GenerateRequest]| -> Result<Option<Settings>> {
        let timed = all.into_iter().map(|settings| {
            let server = start(&settings)?;
            let rates = tuning
                .iter()
                .map(|own| Ok(server.complete(&engine.prompt_tokens(&own.start)?, own)?.1));
            Ok((median(&rates.collect::<Result<Vec<_>>>()?), settings))
        });
        let timed = timed.collect::<Result<Vec<_>>>()?.into_iter();
        Ok(timed
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, settings)| settings))
    };
    let plain = files.iter().flat_map(|file| {
        ["-fa on", "-fa off"].map(|flags| Settings {
            model: file.clone(),
            draft_model: None,
            flags: flags.into(),
        })
    });
    let Some(plain) = fastest(plain.collect(), &tuning[..1])? else {
        return Ok(Vec::new());
    };
    let with_model = draft_files.iter().flat_map(|file| {
        let drafted = Settings {
            draft_model: Some(file.clone()),
            ..plain.with("--spec-type draft-simple")
        };
        WITH_MODEL.map(|flags| drafted.with(flags))
    });
    let with_model = fastest(with_model.collect(), tuning)?;
    let with_ngrams = fastest(WITH_NGRAMS.map(|flags| plain.with(flags)).into(), tuning)?;
    let best = [
        (Stream::PLAIN, Some(plain)),
        ("model", with_model),
        ("n-grams", with_ngrams),
    ];
    let best = best
        .into_iter()
        .filter_map(|(drafting, settings)| Some((drafting, settings?)));
    best.map(|(drafting, settings)| Ok((drafting, start(&settings)?)))
        .collect()
}
