//! Heads that are fitted on a tiny model. `fixtures/heads/v1.safetensors` must stay as it is: it is
//! what users have stored.

use std::sync::LazyLock;

use furcate_core::random::Stream;
use furcate_core::{Forest, Model, Read};
use furcate_engine::{
    DecideOptions, Engine, Example, Fitted, Heads, Quality, Question, Reply, Request, Strategy,
    check_examples,
};
use proptest::prelude::*;

use crate::support::*;

const TOPICS: [&str; 3] = ["lamp", "1234", "QQ?!"];

static FITTED: LazyLock<Fitted> = LazyLock::new(|| {
    open("qwen3.5")
        .fit_heads(&[question()], &examples(0), &mut |_| {})
        .unwrap()
});

fn question() -> Question {
    Question::choice("topic", "Which?", ["x", "y", "z"])
}

fn examples(seed: u64) -> Vec<Example> {
    let mut random = Stream::new(seed);
    let examples = (0..60).map(|index| {
        let words = (0..6).map(|at| {
            if at % 2 == 0 {
                TOPICS[index % 3]
            } else {
                ["the", "is", "one", "text", "a"][random.below(5)]
            }
        });
        Example::new(Vec::from_iter(words).join(" "), [Some(index % 3)])
    });
    examples.collect()
}

fn ask(engine: &Engine, requests: &[Request]) -> Vec<Reply> {
    let decider = engine.decider(&DecideOptions::default()).unwrap();
    decide_all(engine, &decider, requests, Strategy::Shared)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

fn quality(engine: &Engine) -> Quality {
    let (examples, mut quality) = (examples(1), Quality::default());
    let requests = Vec::from_iter(
        examples
            .iter()
            .map(|example| Request::new(&example.text, [question()])),
    );
    for (reply, example) in ask(engine, &requests).iter().zip(examples) {
        quality.add(&reply.answers[0], example.labels[0].unwrap());
    }
    quality
}

#[test]
fn a_fitted_or_stored_head_beats_the_unfitted_model_on_new_texts() {
    let engine = open("qwen3.5");
    assert!(quality(&engine).accuracy() < 0.6 && FITTED.reports[0].held_out.accuracy() > 0.9);
    for bytes in [
        FITTED.heads.to_bytes(),
        std::fs::read(fixture("heads/v1.safetensors")).unwrap(),
    ] {
        let heads = Heads::from_bytes(&bytes).unwrap();
        assert_eq!(heads.to_bytes(), bytes);
        let quality = quality(&engine.with_heads(heads).unwrap());
        assert!(
            quality.accuracy() > 0.9 && quality.calibration_error() < 0.1,
            "{quality:?}"
        );
    }
}

#[test]
fn answers_have_the_same_bits_in_any_batch_or_chunk_and_beside_other_questions() {
    let (plain, other) = (open("qwen3.5"), Question::noul("other", "Is it?"));
    let engine = plain.with_heads(FITTED.heads.clone()).unwrap();
    let texts = ["lamp", "the 1234 is", &"QQ?! lamp ".repeat(20), "lamp"];
    let requests = texts.map(|text| Request::new(text, [question(), other.clone()]));
    let alone = texts.map(|text| {
        [(&engine, question()), (&plain, other.clone())].map(|(engine, question)| {
            ask(engine, &[Request::new(text, [question])])
                .remove(0)
                .answers
                .remove(0)
        })
    });
    assert!(alone[0][0].fitted && !alone[0][1].fitted);
    for pass_tokens in [1, 7, 50, 512] {
        let replies = ask(
            &engine.with_limits(|limits| limits.pass_tokens = pass_tokens),
            &requests,
        );
        assert_eq!(
            Vec::from_iter(replies.into_iter().map(|reply| reply.answers)),
            alone
        );
    }
    let reordered = ask(
        &engine,
        &[Request::new(
            "lamp",
            [Question::choice("new id", "Which?", ["z", "x", "y"])],
        )],
    );
    assert!(
        (reordered[0].answers[0].probabilities[1] - alone[0][0].probabilities[0]).abs() < 1e-12
    );
}

#[test]
fn a_hidden_state_is_the_same_whether_or_not_the_pass_stops_there() {
    let engine = open("qwen3.5");
    let read = |layer, keep: bool| {
        let mut forest = Forest::new();
        let root = forest.root(engine.model().empty_state());
        let node = forest.extend(root, &[5, 6, 7]);
        let id = forest.read(node, 1, Read::Hidden(layer));
        keep.then(|| forest.keep(node));
        engine
            .model()
            .forward(forest)
            .map(|output| output.reading(id).values.clone())
    };
    let info = engine.model().info();
    assert!((1..=info.layers).all(|layer| read(layer, false) == read(layer, true)));
    assert!(read(1, false) != read(2, false) && read(1, false).unwrap().len() == info.hidden_size);
    assert!(read(0, false).is_err() && read(info.layers + 1, false).is_err());
}

#[test]
fn other_models_questions_and_files_are_refused() {
    let (heads, folder) = (FITTED.heads.clone(), copy("qwen3.5"));
    Engine::open(folder.path().to_str().unwrap(), &options(|_| {}))
        .unwrap()
        .with_heads(heads.clone())
        .unwrap();
    let adapted = open_with("qwen3.5", |options| {
        options.load.adapter = Some(fixture("qwen3.5-lora"))
    });
    let (bytes, examples) = (heads.to_bytes(), examples(0));
    let mut newer = bytes.clone();
    newer[bytes
        .windows(7)
        .position(|text| text == b"version")
        .unwrap()
        + 10] = b'2';
    let two_options = Vec::from_iter(
        examples
            .iter()
            .filter(|example| example.labels != [Some(2)])
            .cloned(),
    );
    let errors = [
        open("qwen3.5-mtp").with_heads(heads.clone()).unwrap_err(),
        adapted.with_heads(heads.clone()).unwrap_err(),
        heads
            .covers(&Question::choice("topic", "Which one?", ["x", "y", "z"]))
            .unwrap_err(),
        Heads::from_bytes(&newer).unwrap_err(),
        Heads::from_bytes(&std::fs::read(fixture("qwen3/model.safetensors")).unwrap()).unwrap_err(),
        check_examples(&[question()], &examples[..9]).unwrap_err(),
        check_examples(&[question()], &two_options).unwrap_err(),
    ];
    insta::assert_snapshot!(
        errors
            .map(|error| error
                .to_string()
                .replace(fixture("qwen3.5").to_str().unwrap(), "MODEL"))
            .join("\n")
    );
    proptest!(seeded(64), |(cut in 0..bytes.len())| prop_assert!(Heads::from_bytes(&bytes[..cut]).is_err()));
}
