//! A decision model's answers on `/v1/systemone`, from furcate's server and from llama.cpp's.

use std::path::{Path, PathBuf};
use std::time::Instant;

use furcate_core::{Error, Model, Result};
use furcate_engine::Engine;
use furcate_report::peers::PeersReport;
use furcate_server::ServeOptions;
use serde_json::Value;

use super::llama_server::{LlamaServer, Settings};
use crate::http::Client;
use crate::latency::{ROUTE, request, serve_on_loopback, text};
use crate::measure::Pace;
use crate::{Observer, Progress, machine};

const TEXT_TOKENS: usize = 1024;
/// Each workload, its questions, and the seed of its text.
const WORKLOADS: [(&str, usize, usize); 4] = [
    ("1 question", 1, 0),
    ("8 questions", 8, 1),
    ("8 more", 8, 1),
    ("32 questions", 32, 2),
];
/// With a slot for each question and one for their text, llama.cpp computes the text once.
const SLOTS: &str = "-np 33 -kvu -c 16384";

pub(super) fn run(
    engine: &Engine,
    samples: usize,
    llama: Option<(&Path, &[PathBuf])>,
    mut report: PeersReport,
    observer: Observer,
) -> Result<PeersReport> {
    if engine.model().info().decision.is_none() {
        return Err(Error::input("this race needs a decision model; name one"));
    }
    let (_server, ours) = serve_on_loopback(engine, &ServeOptions::default())?;
    let mut theirs = Vec::new();
    for (folder, file) in llama
        .iter()
        .flat_map(|(folder, all)| all.iter().map(move |own| (folder, own)))
    {
        for flags in ["-fa on", "-fa off"].map(|own| format!("{SLOTS} {own}")) {
            let settings = Settings {
                model: file.clone(),
                draft_model: None,
                flags,
            };
            theirs.push(LlamaServer::start(
                folder,
                &settings,
                engine.checkpoint().threads(),
            )?);
        }
    }
    let peers = theirs
        .iter()
        .map(|own| ("llama.cpp", own.settings.describe(), &own.client));
    let arms = Vec::from_iter([("furcate", String::new(), &ours)].into_iter().chain(peers));
    let tokens = 5 * TEXT_TOKENS * samples * (2 * arms.len() - 1);
    observer(Progress::Estimate(
        Pace::measure(engine)?.estimate(tokens, 0),
    ))?;
    arms.iter()
        .try_for_each(|(.., client)| call(client, "A text.", 0, 1).map(drop))?;

    let mut largest_difference = 0f64;
    for sample in 0..samples {
        for (set, (workload, count, seed)) in WORKLOADS.into_iter().enumerate() {
            let text = text(
                engine,
                TEXT_TOKENS,
                (sample * WORKLOADS.len() + seed) as u64,
            )?;
            let mut first = None;
            for (name, settings, client) in &arms {
                let start = Instant::now();
                let reply = call(client, &text, set, count)?;
                let seconds = start.elapsed().as_secs_f64();
                // Every rate counts the tokens as furcate does, with shared ones once.
                let own = first.get_or_insert_with(|| reply.clone());
                let tokens = own["usage"]["input_tokens"].as_f64().unwrap_or(f64::NAN);
                report.record(workload, name, settings, tokens / seconds);
                observer(Progress::Partial(&report))?;
                for nth in 0..count {
                    let [a, b] = [&*own, &reply].map(|own| {
                        own["answers"][nth.to_string()]["probabilities"]["sales"].as_f64()
                    });
                    let difference = a.zip(b).map_or(f64::INFINITY, |(a, b)| (a - b).abs());
                    largest_difference = largest_difference.max(difference);
                }
            }
        }
        let difference = format!("{largest_difference:.4}");
        report
            .settings
            .insert("largest difference in a probability".into(), difference);
        machine::note_gpu(engine, &mut report.run);
        observer(Progress::Partial(&report))?;
    }
    report.run.complete = true;
    Ok(report)
}

fn call(client: &Client, text: &str, set: usize, count: usize) -> Result<Value> {
    client.json(
        ROUTE,
        &mut client.call(ROUTE, Some(&request(text, set, count)))?,
    )
}
