//! A decision model's answers on `/v1/systemone`, from furcate's server and from llama.cpp's.

use std::time::Instant;

use furcate_core::{Error, Model, Result};
use furcate_engine::Engine;
use furcate_report::peers::PeersReport;
use furcate_server::ServeOptions;
use serde_json::Value;

use super::entrants::Entrant;
use super::llama_server::{FLASH_ATTENTION_FLAGS, LlamaServer, Settings};
use crate::http::Client;
use crate::machine;
use crate::measure::{Speed, Work};
use crate::progress::{Observer, Progress};
use crate::system_one::{self, LocalServer, OPTIONS, ROUTE, WARM_UP_TEXT};

const TEXT_TOKENS: usize = 1024;
/// For the estimate only: furcate's tokens in one round. A peer is taken to need twice as long.
const ROUND_TOKENS: usize = 5 * TEXT_TOKENS;
/// With a slot for each question and one for their text, llama.cpp computes the text once.
const SLOT_FLAGS: &str = "-np 33 -kvu -c 16384";

struct Workload {
    name: &'static str,
    questions: usize,
    /// A workload that has the text of the one before finds it in the prefix cache.
    text_index: usize,
}

const WORKLOADS: [Workload; 4] = [
    Workload {
        name: "1 question",
        questions: 1,
        text_index: 0,
    },
    Workload {
        name: "8 questions",
        questions: 8,
        text_index: 1,
    },
    Workload {
        name: "8 more",
        questions: 8,
        text_index: 1,
    },
    Workload {
        name: "32 questions",
        questions: 32,
        text_index: 2,
    },
];

/// One server in the race.
struct Arm<'a> {
    engine: &'static str,
    settings: String,
    client: &'a Client,
}

pub(super) fn run(
    engine: &Engine,
    rounds: usize,
    llama: Option<&Entrant>,
    mut report: PeersReport,
    observer: Observer,
) -> Result<PeersReport> {
    if engine.model().info().decision.is_none() {
        return Err(Error::input("this race needs a decision model; name one"));
    }
    let furcate = LocalServer::start(engine, &ServeOptions::default())?;
    let peers = match llama {
        Some(llama) => start_peers(llama, engine.checkpoint().threads())?,
        None => Vec::new(),
    };
    let mut arms = vec![Arm {
        engine: "furcate",
        settings: String::new(),
        client: &furcate.client,
    }];
    for peer in &peers {
        arms.push(Arm {
            engine: "llama.cpp",
            settings: peer.settings.describe(),
            client: &peer.client,
        });
    }
    let work = Work::prefill(rounds * ROUND_TOKENS * (1 + 2 * peers.len()));
    observer(Progress::Estimate(Speed::measure(engine)?.estimate(work)))?;
    for arm in &arms {
        arm.client
            .post_for_json(ROUTE, &system_one::request(WARM_UP_TEXT, 0, 1))?;
    }

    let mut max_difference = 0f64;
    for round in 0..rounds {
        for (question_set, workload) in WORKLOADS.iter().enumerate() {
            let seed = round * WORKLOADS.len() + workload.text_index;
            let text = system_one::random_text(engine, TEXT_TOKENS, seed as u64)?;
            let request = system_one::request(&text, question_set, workload.questions);
            let difference = time_request(&arms, workload, &request, &mut report, observer)?;
            max_difference = max_difference.max(difference);
            machine::observe(engine, &mut report.run);
        }
        let name = "largest difference in a probability".to_owned();
        report.settings.insert(name, format!("{max_difference:.4}"));
        observer(Progress::Partial(&report))?;
    }
    report.run.complete = true;
    Ok(report)
}

/// A server for each file, with flash attention and without.
fn start_peers(llama: &Entrant, threads: usize) -> Result<Vec<LlamaServer>> {
    let mut servers = Vec::new();
    for file in &llama.models {
        for flash_attention in FLASH_ATTENTION_FLAGS {
            let settings = Settings::new(file, SLOT_FLAGS).with(flash_attention);
            servers.push(LlamaServer::start(llama.program, &settings, threads)?);
        }
    }
    Ok(servers)
}

/// Sends `request` to each arm, and returns how far any answer is from furcate's, the first.
fn time_request(
    arms: &[Arm],
    workload: &Workload,
    request: &Value,
    report: &mut PeersReport,
    observer: Observer,
) -> Result<f64> {
    let mut first_reply = None;
    let mut max_difference = 0f64;
    for arm in arms {
        let start = Instant::now();
        let reply = arm.client.post_for_json(ROUTE, request)?;
        let seconds = start.elapsed().as_secs_f64();

        let furcate_reply = first_reply.get_or_insert_with(|| reply.clone());
        // Every rate counts the tokens as furcate does, with shared ones once.
        let tokens = furcate_reply["usage"]["input_tokens"]
            .as_f64()
            .unwrap_or(f64::NAN);
        report.record(workload.name, arm.engine, &arm.settings, tokens / seconds);
        observer(Progress::Partial(report))?;
        for question in 0..workload.questions {
            let expected = first_probability(furcate_reply, question);
            let difference = match (expected, first_probability(&reply, question)) {
                (Some(expected), Some(found)) => (expected - found).abs(),
                _ => f64::INFINITY,
            };
            max_difference = max_difference.max(difference);
        }
    }
    Ok(max_difference)
}

/// The probability of a question's first option.
fn first_probability(reply: &Value, question: usize) -> Option<f64> {
    reply["answers"][question.to_string()]["probabilities"][OPTIONS[0]].as_f64()
}
