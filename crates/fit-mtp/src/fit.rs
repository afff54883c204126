//! A whole fit: checks the prompts, opens or resumes the files, and runs the two phases.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use furcate_core::random::mix;
use furcate_core::{Error, Model, Result, Token};
use furcate_engine::{Checkpoint, Engine, GenerateRequest};
use furcate_model_qwen::training::HeadTrainer;
use serde_json::json;

use crate::continuation::ContinuationJob;
use crate::corpus::Corpus;
use crate::generation::fill_corpus;
use crate::options::{FitOptions, FitStatus, corpus_path};
use crate::training::{Training, draft_vocabulary};

const MIN_PROMPTS: usize = 32;

/// Refuses too few prompts.
pub fn check_prompts(count: usize) -> Result<()> {
    if count < MIN_PROMPTS {
        return Err(Error::input(format!(
            "there are {count} different prompts; \
             a fit needs {MIN_PROMPTS}, and a good head some thousands"
        )));
    }
    Ok(())
}

/// Lets the model continue `prompts`, whose own settings are ignored, and fits a head on that.
///
/// It replaces the file `head` about once a minute, and an error leaves the last one that was
/// written. `DraftHead::File` loads it.
pub fn fit(
    engine: &Engine,
    prompts: &[GenerateRequest],
    head: &Path,
    options: &FitOptions,
    observer: &mut dyn FnMut(&FitStatus),
) -> Result<FitStatus> {
    options.check()?;
    let prompts = distinct_prompts(engine, prompts)?;
    let checkpoint = engine.checkpoint();
    let info = engine.model().info();

    let digest = prompts.iter().map(|tokens| hash(tokens)).fold(0, mix);
    let fingerprint = HeadTrainer::fingerprint(checkpoint)?;
    let source = json!({"model": fingerprint, "prompts": format!("{digest:016x}")});
    let mut saved = None;
    if options.resume && head.exists() {
        saved = Some(SavedHead::open(checkpoint, head)?);
    }
    let mut corpus = Corpus::open(corpus_path(head), &source, info, options.resume)?;
    // A new fit starts its corpus long before it replaces the head, so the two may not match.
    let saved = saved.filter(|saved| saved.corpus_id == Some(corpus.id));

    let training_time = saved
        .as_ref()
        .map_or(Duration::ZERO, |saved| saved.training_time);
    let mut status = FitStatus {
        elapsed: corpus.elapsed + training_time,
        trained_tokens: saved.as_ref().map_or(0, |saved| saved.trained_tokens),
        ..FitStatus::default()
    };
    fill_corpus(
        &mut corpus,
        engine,
        &prompts,
        options,
        &mut status,
        observer,
    )?;

    let trainer = match saved {
        Some(saved) => saved.trainer,
        None => {
            let vocabulary = draft_vocabulary(&corpus, info.vocab_size, options.vocabulary);
            HeadTrainer::new(checkpoint, vocabulary)?
        }
    };
    let training = Training {
        trainer,
        corpus: &corpus,
        options,
        head_path: head,
        status,
        elapsed: training_time,
    };
    training.run(observer)
}

/// A head that an earlier run saved, and how far that run had come.
struct SavedHead {
    trainer: HeadTrainer,
    corpus_id: Option<u64>,
    training_time: Duration,
    trained_tokens: usize,
}

impl SavedHead {
    fn open(checkpoint: &Checkpoint, head: &Path) -> Result<Self> {
        let (trainer, progress) = HeadTrainer::open(checkpoint, head)?;
        let corpus = corpus_path(head);
        if !corpus.exists() {
            return Err(Error::input(format!(
                "cannot resume without {}; restore it, or start again",
                corpus.display()
            )));
        }
        Ok(Self {
            trainer,
            corpus_id: progress["corpus"].as_u64(),
            training_time: Duration::from_millis(progress["training_ms"].as_u64().unwrap_or(0)),
            trained_tokens: progress["trained_tokens"].as_u64().unwrap_or(0) as usize,
        })
    }
}

/// The prompts' tokens, without duplicates, and shuffled in a repeatable way.
fn distinct_prompts(engine: &Engine, requests: &[GenerateRequest]) -> Result<Vec<Vec<Token>>> {
    let mut seen = HashSet::new();
    let mut prompts = Vec::new();
    for (index, request) in requests.iter().enumerate() {
        let locate = |error: Error| error.within(index).within("prompts");
        let tokens = engine.prompt_tokens(&request.start).map_err(locate)?;
        ContinuationJob::check_prompt(engine, &tokens).map_err(locate)?;
        if seen.insert(tokens.clone()) {
            prompts.push(tokens);
        }
    }
    check_prompts(prompts.len())?;
    // The budget may not reach all of them, and files of prompts are often sorted by kind.
    prompts.sort_by_cached_key(|tokens| hash(tokens));
    Ok(prompts)
}

fn hash(tokens: &[Token]) -> u64 {
    tokens.iter().copied().map(u64::from).fold(0, mix)
}
