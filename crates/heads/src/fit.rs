//! Fits heads: reads every example once, and then fits and tests a head for each question.

use std::sync::Arc;

use furcate_core::image::has_marks;
use furcate_core::random::mix;
use furcate_core::{
    ChatTemplate, DEFAULT_PASS_TOKENS, Error, ErrorKind, Forest, Model, Result, Tokenizer,
};
use furcate_decide::Question;

use crate::example::{Example, Sample, check_examples, samples};
use crate::features::{FeatureExtractor, Frame, TextFeatures};
use crate::heads::{Heads, Origin, storable, text_hash};
use crate::pooling::{FeatureSpec, Pooling};
use crate::quality::Quality;
use crate::search::{best_head, candidate_specs};

/// The examples are cut into this many folds, of which one is held out at a time.
const FOLDS: usize = 5;
/// Further folds are held out until so many examples are tested. A fifth of a small table would
/// say little, and its fits are quick.
const ENOUGH_TESTED: usize = 200;

/// What [`fit`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fitted {
    /// A head for each question, from all its examples.
    pub heads: Heads,
    /// How each was fitted.
    pub reports: Vec<FitReport>,
}

/// How one head was fitted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FitReport {
    /// How many different examples it learned from.
    pub examples: usize,
    /// The layers that the model runs for it.
    pub layer: usize,
    /// The rows that it looks at.
    pub pooling: Pooling,
    /// The ridge's penalty, for each standardised feature.
    pub penalty: f64,
    /// What its scores are divided by.
    pub temperature: f64,
    /// How heads that were chosen and fitted without a fifth of the examples did on that fifth.
    /// Fifths are tested until 200 examples are, or all.
    pub held_out: Quality,
    /// The indices of those examples.
    pub held_out_examples: Vec<usize>,
}

/// How far [`fit`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FitProgress {
    /// This many texts have gone through the model.
    Read(usize),
    /// This many questions have their head.
    Solved(usize),
}

/// Fits a head for each question. `fingerprint` is any text that identifies the model's weights.
/// The layer, the pooling, the penalty and the temperature are picked by leaving each example out.
pub fn fit<M: Model + ?Sized>(
    model: &M,
    (tokenizer, chat_template): (&Tokenizer, Option<&ChatTemplate>),
    fingerprint: &str,
    questions: &[Question],
    examples: &[Example],
    progress: &mut dyn FnMut(FitProgress),
) -> Result<Fitted> {
    check_examples(questions, examples)?;
    let info = model.info();
    if info.layers == 0 {
        let message = format!("{} gives no hidden states", info.name);
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let frame = Frame::new(tokenizer, chat_template)?;
    let specs: Vec<FeatureSpec> = questions
        .iter()
        .flat_map(|question| candidate_specs(question, info.layers))
        .collect();
    let mut extractor = FeatureExtractor::new(model, tokenizer, &frame);
    for (index, example) in examples.iter().enumerate() {
        let pushed = extractor.push(&example.text, &specs);
        pushed.map_err(|error| error.within(format_args!("example {}", index + 1)))?;
    }
    while !extractor.is_done() {
        let mut forest = Forest::new();
        extractor.plan(&mut forest, DEFAULT_PASS_TOKENS);
        extractor.absorb(&mut model.forward(forest)?);
        progress(FitProgress::Read(extractor.planned_texts));
    }

    let texts = &extractor.texts;
    let mut heads = Vec::new();
    let mut reports = Vec::new();
    for (index, question) in questions.iter().enumerate() {
        let mut samples = samples(examples, index);
        // This shuffles each option's examples, so that every option gives its share to the test.
        samples.sort_by_key(|sample| (sample.label, mix(0, sample.text as u64)));
        let (held_out, held_out_examples) = cross_validate(question, info.layers, texts, &samples);
        let best = best_head(question, info.layers, texts, &samples);
        reports.push(FitReport {
            examples: samples.len(),
            layer: best.head.layer,
            pooling: best.head.pooling,
            penalty: best.penalty,
            temperature: best.temperature,
            held_out,
            held_out_examples,
        });
        heads.push(Arc::new(best.head));
        progress(FitProgress::Solved(index + 1));
    }
    let has_images = examples.iter().any(|example| has_marks(&example.text));
    let heads = Heads {
        model: info.name.clone(),
        fingerprint: fingerprint.to_owned(),
        frame,
        heads,
        origin: Some(Origin {
            questions: storable(questions),
            text_hashes: examples
                .iter()
                .map(|example| text_hash(&example.text))
                .collect(),
            max_image_tokens: tokenizer.image_token_limit().filter(|_| has_images),
        }),
    };
    Ok(Fitted { heads, reports })
}

/// Runs the whole search without some of the samples, and tests its result on those. It also
/// returns the indices of their examples.
fn cross_validate(
    question: &Question,
    layer_count: usize,
    texts: &[TextFeatures],
    samples: &[Sample],
) -> (Quality, Vec<usize>) {
    let mut quality = Quality::default();
    let mut tested = Vec::new();
    for fold in (0..FOLDS).rev() {
        let mut training = Vec::new();
        let mut held_out = Vec::new();
        for (index, &sample) in samples.iter().enumerate() {
            if index % FOLDS == fold {
                held_out.push(sample);
            } else {
                training.push(sample);
            }
        }
        let head = best_head(question, layer_count, texts, &training).head;
        for sample in held_out {
            let features = texts[sample.text].pooled(head.feature_spec());
            quality.add(&head.answer(question, &features), sample.label);
            tested.push(sample.text);
        }
        if tested.len() >= ENOUGH_TESTED {
            break;
        }
    }
    (quality, tested)
}
