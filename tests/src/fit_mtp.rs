//! Fitting an MTP head.

use std::fs;
use std::path::Path;

use furcate_core::random::Stream;
use furcate_core::{DraftModel, Model, Read, Result, Token};
use furcate_engine::{Device, DraftHead, Engine, GenerateRequest, Quantize, Speculate};
use furcate_fit_mtp::{FitOptions, FitStatus, corpus_path, fit};
use furcate_model_qwen::training::{HeadTrainer, Sequence};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

fn open_with_head(model: &str, head: &Path) -> Result<Engine> {
    try_open(model, |options| {
        options.load.draft_head = DraftHead::File(head.into());
    })
}

/// Fits a head for the trained fixture, and writes it to the file `head`.
fn fit_head(
    head: &Path,
    prompt_count: usize,
    change: impl FnOnce(&mut FitOptions),
) -> Result<FitStatus> {
    let prompt = |number| GenerateRequest::prompt(format!("{number}. The lamp"));
    let prompts = Vec::from_iter((0..prompt_count).map(prompt));
    let mut options = FitOptions::default();
    options.max_tokens = 24;
    options.batch_tokens = 100;
    options.vocabulary = 120;
    options.epochs = 1;
    change(&mut options);
    let engine = open_with(TRAINED, |options| options.load.draft_head = DraftHead::Off);
    fit(&engine, &prompts, head, &options, &mut |_| {})
}

#[derive(Debug)]
struct HeadQuality {
    /// What the fit reports.
    acceptance_rate: f64,
    /// What the head achieves when it drafts for the engine.
    accepted_tokens: usize,
}

/// Fits a head, and checks that drafting with it changes no bit.
fn fit_and_measure(learning_rate: f32) -> HeadQuality {
    let folder = TempDir::new().unwrap();
    let head = folder.path().join("head.safetensors");
    let status = fit_head(&head, 64, |options| {
        options.learning_rate = learning_rate;
        options.epochs = 3;
    });
    let acceptance_rate = status.unwrap().acceptance.unwrap();

    let engine = open_with_head(TRAINED, &head).unwrap();
    let plain = generate_plainly(&open(TRAINED), &sentences());
    for policy in [Speculate::Forced, Speculate::Adaptive] {
        assert_eq!(
            generate(&engine, &sentences(), &speculating(policy, 2)),
            plain
        );
    }
    let counters = speculation_counters(&engine, &sentences(), &speculating(Speculate::Forced, 2));
    HeadQuality {
        acceptance_rate,
        accepted_tokens: total_accepted(&counters),
    }
}

#[test]
fn a_fitted_head_beats_an_unfitted_one_and_changes_no_bit() {
    let unfitted = fit_and_measure(1e-9);
    let fitted = fit_and_measure(0.02);
    assert!(unfitted.acceptance_rate < 0.2, "{unfitted:?}");
    assert!(fitted.acceptance_rate > 0.7, "{fitted:?}");
    assert!(
        fitted.accepted_tokens > 2 * unfitted.accepted_tokens + 20,
        "{fitted:?} against {unfitted:?}"
    );
}

/// The last layer's hidden state at each of `tokens`, one after another.
fn hidden_states(engine: &Engine, tokens: &[Token]) -> Vec<f32> {
    let last_layer = Read::Hidden(engine.model().info().layers);
    let (mut forest, node) = sequence(engine, tokens);
    let mut reads = Vec::new();
    for row in 0..tokens.len() {
        reads.push(forest.read(node, row, last_layer.clone()));
    }
    let output = engine.model().forward(forest).unwrap();
    let rows = reads.into_iter().map(|read| output.reading(read));
    rows.flat_map(|row| row.values.clone()).collect()
}

/// Training runs a head on Burn's tensors, and drafting runs it on our kernels. They must agree.
pub fn assert_training_matches_inference(name: &str, device: Device) {
    const PROMPT_TOKENS: usize = 5;
    const DEPTH: usize = 3;
    let engine = open_in_f32(name, |options| options.load.device = device);
    let tokens = Stream::new(1).tokens(14, 200);
    // The last token is only ever a target.
    let inputs = &tokens[..tokens.len() - 1];
    let batch = [Sequence {
        tokens: tokens.clone(),
        prompt_tokens: PROMPT_TOKENS,
        hidden: hidden_states(&engine, inputs),
    }];

    let vocabulary: Vec<Token> = (0..40).rev().map(|index| 7 * index).collect();
    let mut trainer = HeadTrainer::new(engine.checkpoint(), vocabulary.clone()).unwrap();
    // Large steps move the norms and the biases off their start.
    let learning_rate = 0.5;
    for _ in 0..2 {
        trainer.step(&batch, learning_rate, DEPTH).unwrap();
    }
    let folder = TempDir::new().unwrap();
    let head = folder.path().join("head.safetensors");
    fs::write(&head, trainer.to_bytes(Value::Null).unwrap()).unwrap();
    let (trainer, _) = HeadTrainer::open(engine.checkpoint(), &head).unwrap();
    let logits_at = |depth| trainer.logits(&batch[0], depth).unwrap();
    let logits_by_depth = Vec::from_iter((1..=DEPTH).map(logits_at));

    let drafting = open_in_f32(name, |options| {
        options.load.device = device;
        options.load.draft_head = DraftHead::File(head);
    });
    let model = drafting.model();
    // A chain of drafts starts at each token after the prompt.
    for (chain, start) in (PROMPT_TOKENS..inputs.len()).enumerate() {
        let (context, continuation) = inputs.split_at(start);
        let state = state_after(&drafting, context);
        let mut draft = model.start_draft(&state, context, WITH_HISTORY).unwrap();
        for (in_training, &token) in logits_by_depth.iter().zip(continuation) {
            let step = vec![(draft, token, Read::Logits)];
            let (next_draft, logits) = model.draft(step).unwrap().remove(0);
            draft = next_draft;
            let found = Vec::from_iter(vocabulary.iter().map(|&id| logits.values[id as usize]));
            let expected = in_training.chunks(vocabulary.len()).nth(chain).unwrap();
            assert_close(&found, expected, name);
        }
    }
}

#[test]
fn every_familys_block_gives_the_same_logits_in_training_as_in_inference() {
    for name in FAMILIES {
        assert_training_matches_inference(name, Device::Cpu);
    }
}

#[test]
fn a_fit_resumes_after_a_torn_record_and_an_error_keeps_the_last_good_head() {
    const PROMPTS: usize = 32;
    let folder = TempDir::new().unwrap();
    let head = folder.path().join("head.safetensors");
    let corpus = corpus_path(&head);
    let resume = |options: &mut FitOptions| options.resume = true;
    let first = fit_head(&head, PROMPTS, |_| {}).unwrap();

    // The torn record is generated again, and nothing is trained twice.
    let corpus_len = fs::read(&corpus).unwrap().len();
    edit_file(&corpus, |bytes| bytes.truncate(corpus_len - 9));
    let resumed = fit_head(&head, PROMPTS, resume).unwrap();
    assert_eq!(resumed.prompts, PROMPTS);
    assert_eq!(resumed.trained_tokens, first.trained_tokens);
    assert_eq!(resumed.loss, None);
    assert_eq!(fs::read(&corpus).unwrap().len(), corpus_len);

    let longer = fit_head(&head, PROMPTS, |options| {
        options.resume = true;
        options.epochs = 3;
    });
    let longer = longer.unwrap();
    assert!(longer.acceptance > first.acceptance);
    assert!(longer.trained_tokens < 3 * first.trained_tokens + 130);

    let good_head = fs::read(&head).unwrap();
    let diverge = |options: &mut FitOptions| {
        options.resume = true;
        options.epochs = 9;
        options.learning_rate = 1e30;
    };
    let mut errors = vec![
        fit_head(&head, PROMPTS - 1, |_| {}).unwrap_err(),
        fit_head(&head, PROMPTS + 1, resume).unwrap_err(),
        fit_head(&head, PROMPTS, diverge).unwrap_err(),
    ];
    fs::remove_file(&corpus).unwrap();
    errors.push(fit_head(&head, PROMPTS, resume).unwrap_err());
    #[cfg(target_os = "linux")]
    {
        std::os::unix::fs::symlink("/dev/full", &corpus).unwrap();
        assert_fails_with(fit_head(&head, PROMPTS, |_| {}), "free some space");
    }
    assert_eq!(fs::read(&head).unwrap(), good_head);

    let version_key = r#"version\":"#;
    let mut newer_head = good_head;
    let key_start = find_text(&newer_head, &format!("{version_key}1")).unwrap();
    newer_head[key_start + version_key.len()] = b'2';
    let newer = folder.path().join("newer");
    fs::write(&newer, newer_head).unwrap();
    errors.push(open_with_head("qwen3.5", &head).unwrap_err());
    errors.push(open_with_head(TRAINED, &newer).unwrap_err());

    let messages = Vec::from_iter(errors.iter().map(ToString::to_string))
        .join("\n")
        .replace(path_text(folder.path()), "")
        .replace(path_text(&fixture("")), "");
    insta::assert_snapshot!(messages);
}

#[test]
fn a_head_of_format_1_still_drafts_and_also_serves_its_model_quantized() {
    for quantize in [None, Some(Quantize::Q8)] {
        let engine = open_with(TRAINED, |options| {
            options.load.draft_head = DraftHead::File(fixture("heads/mtp-v1.safetensors"));
            options.load.quantize = quantize;
        });
        let options = speculating(Speculate::Forced, 1);
        let counts = speculation_counters(&engine, &sentences(), &options).remove(0);
        assert!(3 * counts.accepted > 2 * counts.drafted, "{counts:?}");
    }
}
