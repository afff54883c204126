//! Fitting an MTP head.

use std::fs;
use std::path::Path;

use furcate_core::random::Stream;
use furcate_core::{DraftModel, Forest, Model, Read, Result, Token};
use furcate_engine::{Device, DraftHead, Engine, GenerateRequest, Quantize, Speculate};
use furcate_fit_mtp::{FitOptions, FitStatus, corpus_path, fit};
use furcate_model_qwen::training::{HeadTrainer, Sequence};
use serde_json::Value;
use tempfile::TempDir;

use crate::batching::generate;
use crate::speculation::{sentences, speculating};
use crate::support::*;

/// It knows a small grammar.
const TRAINED: &str = "qwen3.5-mtp";

fn with_head(model: &str, head: &Path) -> Result<Engine> {
    let options = options(|options| options.load.draft_head = DraftHead::File(head.into()));
    Engine::open(fixture(model).to_str().unwrap(), &options)
}

fn fit_with(head: &Path, count: usize, change: impl FnOnce(&mut FitOptions)) -> Result<FitStatus> {
    let prompts =
        Vec::from_iter((0..count).map(|nth| GenerateRequest::prompt(format!("{nth}. The lamp"))));
    let mut options = FitOptions::default();
    (
        options.max_tokens,
        options.batch_tokens,
        options.vocabulary,
        options.epochs,
    ) = (24, 100, 120, 1);
    change(&mut options);
    fit(
        &open_with(TRAINED, |options| options.load.draft_head = DraftHead::Off),
        &prompts,
        head,
        &options,
        &mut |_| {},
    )
}

#[test]
fn a_fitted_head_beats_an_unfitted_one_and_changes_no_bit() {
    let folder = TempDir::new().unwrap();
    let [(unfitted, few), (fitted, many)] = [1e-9, 0.02].map(|rate| {
        let head = folder.path().join(format!("{rate}.safetensors"));
        let status = fit_with(&head, 64, |options| {
            (options.learning_rate, options.epochs) = (rate, 3)
        })
        .unwrap();
        let engine = with_head(TRAINED, &head).unwrap();
        let [plain, forced, adaptive] = [Speculate::Off, Speculate::Forced, Speculate::Adaptive]
            .map(|policy| speculating(policy, 2));
        for options in [&forced, &adaptive] {
            assert_eq!(
                generate(&engine, &sentences(), options),
                generate(&open(TRAINED), &sentences(), &plain)
            );
        }
        let results = engine.generate(&sentences(), &forced).into_iter();
        (
            status.acceptance.unwrap(),
            results
                .map(|done| done.unwrap().speculation.unwrap().accepted)
                .sum::<usize>(),
        )
    });
    assert!(
        unfitted < 0.2 && fitted > 0.7 && many > 2 * few + 20,
        "{unfitted} {fitted} {few} {many}"
    );
}

pub fn assert_training_matches_inference(name: &str, device: Device) {
    let engine = open_in_f32(name, |options| options.load.device = device);
    let (model, tokens) = (engine.model(), Stream::new(1).tokens(14, 200));
    let mut forest = Forest::new();
    let root = forest.root(model.empty_state());
    let span = forest.extend(root, &tokens[..13]);
    let reads = Vec::from_iter(
        (0..13).map(|row| forest.read(span, row, Read::Hidden(model.info().layers))),
    );
    let output = model.forward(forest).unwrap();
    let hidden = reads
        .into_iter()
        .flat_map(|id| output.reading(id).values.clone())
        .collect();
    let sequence = Sequence {
        tokens: tokens.clone(),
        prompt_tokens: 5,
        hidden,
    };

    // Large steps move the norms and the biases off their start.
    let vocabulary = Vec::from_iter((0..40).rev().map(|nth: Token| 7 * nth));
    let mut trainer = HeadTrainer::new(engine.checkpoint(), vocabulary.clone()).unwrap();
    (0..2).for_each(|_| {
        _ = trainer
            .step(std::slice::from_ref(&sequence), 0.5, 3)
            .unwrap()
    });
    let folder = TempDir::new().unwrap();
    let head = folder.path().join("head.safetensors");
    fs::write(&head, trainer.to_bytes(Value::Null).unwrap()).unwrap();
    let trainer = HeadTrainer::open(engine.checkpoint(), &head).unwrap().0;
    let trained = [1, 2, 3].map(|depth| trainer.logits(&sequence, depth).unwrap());

    let drafting = open_in_f32(name, |options| {
        (options.load.draft_head, options.load.device) = (DraftHead::File(head), device)
    });
    let model = drafting.model();
    for (chain, read) in (5..13).enumerate() {
        let mut forest = Forest::new();
        let root = forest.root(model.empty_state());
        let span = forest.extend(root, &tokens[..read]);
        let kept = forest.keep(span);
        let mut draft = model
            .start_draft(
                &model.forward(forest).unwrap().take_state(kept),
                &tokens[..read],
                true,
            )
            .unwrap();
        for (trained, &token) in trained.iter().zip(&tokens[read..13]) {
            let logits;
            (draft, logits) = model
                .draft(vec![(draft, token, Read::Logits)])
                .unwrap()
                .remove(0);
            let found = Vec::from_iter(vocabulary.iter().map(|&own| logits.values[own as usize]));
            assert_close(
                &found,
                trained.chunks(vocabulary.len()).nth(chain).unwrap(),
                name,
            );
        }
    }
}

#[test]
fn every_familys_block_gives_the_same_logits_in_training_as_in_inference() {
    FAMILIES
        .into_iter()
        .for_each(|name| assert_training_matches_inference(name, Device::Cpu));
}

#[test]
fn a_fit_resumes_after_a_torn_record_and_an_error_keeps_the_last_good_head() {
    let folder = TempDir::new().unwrap();
    let head = folder.path().join("head.safetensors");
    let first = fit_with(&head, 32, |_| {}).unwrap();
    let corpus = fs::read(corpus_path(&head)).unwrap();
    fs::write(corpus_path(&head), &corpus[..corpus.len() - 9]).unwrap();
    let again = fit_with(&head, 32, |options| options.resume = true).unwrap();
    assert_eq!(
        (again.prompts, again.trained_tokens, again.loss),
        (32, first.trained_tokens, None)
    );
    assert_eq!(fs::read(corpus_path(&head)).unwrap().len(), corpus.len());
    let more = fit_with(&head, 32, |options| {
        (options.resume, options.epochs) = (true, 3)
    })
    .unwrap();
    assert!(
        more.acceptance > first.acceptance && more.trained_tokens < 3 * first.trained_tokens + 130
    );

    let good = fs::read(&head).unwrap();
    let mut errors = vec![
        fit_with(&head, 31, |_| {}),
        fit_with(&head, 33, |options| options.resume = true),
        fit_with(&head, 32, |options| {
            (options.resume, options.epochs, options.learning_rate) = (true, 9, 1e30)
        }),
    ];
    fs::remove_file(corpus_path(&head)).unwrap();
    errors.push(fit_with(&head, 32, |options| options.resume = true));
    #[cfg(target_os = "linux")]
    {
        std::os::unix::fs::symlink("/dev/full", corpus_path(&head)).unwrap();
        assert!(
            fit_with(&head, 32, |_| {})
                .unwrap_err()
                .to_string()
                .contains("free some space")
        );
    }
    assert_eq!(fs::read(&head).unwrap(), good);

    let newer = String::from_utf8_lossy(&good[8..])
        .find(r#"version\":1"#)
        .unwrap()
        + 8;
    fs::write(
        folder.path().join("newer"),
        [&good[..newer + 10], b"2", &good[newer + 11..]].concat(),
    )
    .unwrap();
    let opened = [
        with_head("qwen3.5", &head),
        with_head(TRAINED, &folder.path().join("newer")),
    ];
    errors.extend(opened.map(|engine| engine.map(|_| FitStatus::default())));
    let messages = Vec::from_iter(
        errors
            .into_iter()
            .map(|error| error.unwrap_err().to_string()),
    )
    .join("\n");
    insta::assert_snapshot!(
        messages
            .replace(folder.path().to_str().unwrap(), "")
            .replace(fixture("").to_str().unwrap(), "")
    );
}

#[test]
fn a_head_of_format_1_still_drafts_and_also_serves_its_model_quantized() {
    for quantize in [None, Some(Quantize::Q8)] {
        let head = DraftHead::File(fixture("heads/mtp-v1.safetensors"));
        let engine = open_with(TRAINED, |options| {
            (options.load.draft_head, options.load.quantize) = (head, quantize)
        });
        let counters = engine
            .generate(&sentences(), &speculating(Speculate::Forced, 1))
            .remove(0)
            .unwrap()
            .speculation
            .unwrap();
        assert!(3 * counters.accepted > 2 * counters.drafted, "{counters:?}");
    }
}
