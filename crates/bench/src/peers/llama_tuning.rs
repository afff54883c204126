//! Finds llama.cpp's fastest settings for each way of drafting, so that the race is fair to it.

use std::path::{Path, PathBuf};

use furcate_core::Result;
use furcate_engine::{Engine, GenerateRequest};
use furcate_report::median;
use furcate_report::peers::Stream;

use super::entrants::Entrant;
use super::llama_server::{FLASH_ATTENTION_FLAGS, LlamaServer, Settings};

const DRAFT_MODEL_FLAGS: [&str; 4] = [
    "--spec-draft-n-max 3 --spec-draft-p-min 0",
    "--spec-draft-n-max 3 --spec-draft-p-min 0.4",
    "--spec-draft-n-max 7 --spec-draft-p-min 0.4",
    "--spec-draft-n-max 7 --spec-draft-p-min 0.7",
];
const NGRAM_FLAGS: [&str; 2] = [
    "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 3",
    "--spec-type ngram-mod",
];

pub(super) struct TunedServer {
    /// What the report calls its way of drafting.
    pub drafting: &'static str,
    pub server: LlamaServer,
}

/// A server for plain decoding, and then one for each way of drafting, each at the settings that
/// are fastest on `requests`.
pub(super) fn start_tuned_servers(
    engine: &Engine,
    llama: &Entrant,
    draft_models: &[PathBuf],
    requests: &[GenerateRequest],
) -> Result<Vec<TunedServer>> {
    let folder = llama.program;
    let mut candidates = Vec::new();
    for model in &llama.models {
        candidates.extend(FLASH_ATTENTION_FLAGS.map(|flags| Settings::new(model, flags)));
    }
    // Plain decoding is as fast on any text, so one request is enough.
    let Some(plain) = fastest(engine, folder, &candidates, &requests[..1])? else {
        return Ok(Vec::new());
    };

    let mut candidates = Vec::new();
    for draft_model in draft_models {
        let mut drafting = plain.with("--spec-type draft-simple");
        drafting.draft_model = Some(draft_model.clone());
        candidates.extend(DRAFT_MODEL_FLAGS.map(|flags| drafting.with(flags)));
    }
    let with_model = fastest(engine, folder, &candidates, requests)?;
    let candidates = NGRAM_FLAGS.map(|flags| plain.with(flags));
    let with_ngrams = fastest(engine, folder, &candidates, requests)?;

    let winners = [
        (Stream::PLAIN, Some(plain)),
        ("model", with_model),
        ("n-grams", with_ngrams),
    ];
    let mut servers = Vec::new();
    for (drafting, settings) in winners {
        if let Some(settings) = settings {
            let server = LlamaServer::start(folder, &settings, engine.checkpoint().threads())?;
            servers.push(TunedServer { drafting, server });
        }
    }
    Ok(servers)
}

/// The candidate with the highest median rate. Only one server runs at a time.
fn fastest(
    engine: &Engine,
    folder: &Path,
    candidates: &[Settings],
    requests: &[GenerateRequest],
) -> Result<Option<Settings>> {
    let mut timed = Vec::new();
    for settings in candidates {
        let server = LlamaServer::start(folder, settings, engine.checkpoint().threads())?;
        let mut rates = Vec::new();
        for request in requests {
            let prompt = engine.prompt_tokens(&request.start)?;
            rates.push(server.complete(&prompt, request)?.tokens_per_second);
        }
        timed.push((median(&rates), settings));
    }
    let best = timed
        .into_iter()
        .max_by(|(left, _), (right, _)| left.total_cmp(right));
    Ok(best.map(|(_, settings)| settings.clone()))
}
