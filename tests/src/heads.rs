//! Classification heads that are fitted on a tiny model. `fixtures/heads/v1.safetensors` must stay as
//! it is: it is what users have stored.

use std::fs;
use std::sync::LazyLock;

use furcate_core::random::Stream;
use furcate_core::{Model, Read};
use furcate_engine::{
    Answer, Engine, Example, Fitted, Heads, Quality, Question, Reply, Request, Strategy,
    check_examples,
};
use proptest::prelude::*;

use crate::support::*;

const MODEL: &str = "qwen3.5";
const TRAINING_SEED: u64 = 0;
const TEST_SEED: u64 = 1;

static FITTED: LazyLock<Fitted> = LazyLock::new(|| {
    let examples = examples(TRAINING_SEED);
    let fitted = open(MODEL).fit_heads(&[topic_question()], &examples, &mut |_| {});
    fitted.unwrap()
});

fn topic_question() -> Question {
    Question::choice("topic", "Which?", ["x", "y", "z"])
}

/// Texts in which every other word gives the label away.
fn examples(seed: u64) -> Vec<Example> {
    const TOPIC_WORDS: [&str; 3] = ["lamp", "1234", "QQ?!"];
    const FILLERS: [&str; 5] = ["the", "is", "one", "text", "a"];
    let mut random = Stream::new(seed);
    let mut examples = Vec::new();
    for index in 0..60 {
        let label = index % TOPIC_WORDS.len();
        let mut words = Vec::new();
        for _ in 0..3 {
            words.push(TOPIC_WORDS[label]);
            words.push(FILLERS[random.below(FILLERS.len())]);
        }
        examples.push(Example::new(words.join(" "), [Some(label)]));
    }
    examples
}

fn ask_all(engine: &Engine, requests: &[Request]) -> Vec<Reply> {
    unwrap_all(decide_all(engine, requests, Strategy::Shared))
}

fn ask_one(engine: &Engine, text: &str, question: Question) -> Answer {
    let mut reply = ask_all(engine, &[Request::new(text, [question])]).remove(0);
    reply.answers.remove(0)
}

fn quality_on_new_texts(engine: &Engine) -> Quality {
    let examples = examples(TEST_SEED);
    let request = |example: &Example| Request::new(&example.text, [topic_question()]);
    let requests = Vec::from_iter(examples.iter().map(request));
    let mut quality = Quality::default();
    for (reply, example) in ask_all(engine, &requests).iter().zip(examples) {
        quality.add(&reply.answers[0], example.labels[0].unwrap());
    }
    quality
}

#[test]
fn a_fitted_or_stored_head_beats_the_unfitted_model_on_new_texts() {
    let engine = open(MODEL);
    assert!(quality_on_new_texts(&engine).accuracy() < 0.6);
    assert!(FITTED.reports[0].held_out.accuracy() > 0.9);

    let stored = fs::read(fixture("heads/v1.safetensors")).unwrap();
    for bytes in [FITTED.heads.to_bytes(), stored] {
        let heads = Heads::from_bytes(&bytes).unwrap();
        assert_eq!(heads.to_bytes(), bytes);
        let quality = quality_on_new_texts(&engine.with_heads(heads).unwrap());
        assert!(quality.accuracy() > 0.9, "{quality:?}");
        assert!(quality.calibration_error() < 0.1, "{quality:?}");
    }
}

#[test]
fn answers_have_the_same_bits_in_any_batch_or_chunk_and_beside_other_questions() {
    let without_heads = open(MODEL);
    let engine = without_heads.with_heads(FITTED.heads.clone()).unwrap();
    let other_question = Question::noul("other", "Is it?");
    let texts = ["lamp", "the 1234 is", &"QQ?! lamp ".repeat(20), "lamp"];
    let alone = texts.map(|text| {
        let by_head = ask_one(&engine, text, topic_question());
        let by_prompt = ask_one(&without_heads, text, other_question.clone());
        assert!(by_head.fitted);
        assert!(!by_prompt.fitted);
        [by_head, by_prompt]
    });

    let requests = texts.map(|text| Request::new(text, [topic_question(), other_question.clone()]));
    for pass_tokens in [1, 7, 50, 512] {
        let replies = ask_all(&with_pass_tokens(&engine, pass_tokens), &requests);
        let answers = Vec::from_iter(replies.into_iter().map(|reply| reply.answers));
        assert_eq!(answers, alone);
    }

    // A head also answers its question under another id, with the options in another order.
    let reordered = Question::choice("new id", "Which?", ["z", "x", "y"]);
    let x_when_second = ask_one(&engine, texts[0], reordered).probabilities[1];
    let x_when_first = alone[0][0].probabilities[0];
    assert!((x_when_second - x_when_first).abs() < 1e-12);
}

#[test]
fn a_hidden_state_is_the_same_whether_or_not_the_pass_stops_there() {
    #[derive(PartialEq)]
    enum Pass {
        MayStop,
        /// Keeping the state makes the pass run every layer.
        RunsOn,
    }
    let engine = open(MODEL);
    let hidden_state = |layer, pass: Pass| {
        let (mut forest, node) = sequence(&engine, &[5, 6, 7]);
        let read = forest.read(node, 1, Read::Hidden(layer));
        if pass == Pass::RunsOn {
            forest.keep(node);
        }
        let output = engine.model().forward(forest);
        output.map(|output| output.reading(read).values.clone())
    };
    let info = engine.model().info();
    for layer in 1..=info.layers {
        assert_eq!(
            hidden_state(layer, Pass::MayStop),
            hidden_state(layer, Pass::RunsOn)
        );
    }
    let after_first_layer = hidden_state(1, Pass::MayStop).unwrap();
    assert_eq!(after_first_layer.len(), info.hidden_size);
    assert_ne!(after_first_layer, hidden_state(2, Pass::MayStop).unwrap());
    assert!(hidden_state(0, Pass::MayStop).is_err());
    assert!(hidden_state(info.layers + 1, Pass::MayStop).is_err());
}

#[test]
fn other_models_questions_and_files_are_refused() {
    let heads = &FITTED.heads;
    // The same model in another folder is not another model.
    let moved = copy_fixture(MODEL);
    open(&moved).with_heads(heads.clone()).unwrap();

    let reworded = Question::choice("topic", "Which one?", ["x", "y", "z"]);
    let bytes = heads.to_bytes();
    let version_key = r#"version\":"#;
    let mut newer = bytes.clone();
    newer[find_text(&bytes, version_key).unwrap() + version_key.len()] = b'3';
    let not_heads = fs::read(fixture("qwen3/model.safetensors")).unwrap();
    let examples = examples(TRAINING_SEED);
    let mut lacking_an_option = examples.clone();
    lacking_an_option.retain(|example| example.labels != [Some(2)]);

    let errors = [
        open(TRAINED).with_heads(heads.clone()).unwrap_err(),
        open_with_lora().with_heads(heads.clone()).unwrap_err(),
        heads.covers(&reworded).unwrap_err(),
        Heads::from_bytes(&newer).unwrap_err(),
        Heads::from_bytes(&not_heads).unwrap_err(),
        check_examples(&[topic_question()], &examples[..9]).unwrap_err(),
        check_examples(&[topic_question()], &lacking_an_option).unwrap_err(),
    ];
    let messages = errors.map(|error| error.to_string()).join("\n");
    insta::assert_snapshot!(messages.replace(path_text(&fixture(MODEL)), "MODEL"));

    proptest!(seeded(64), |(length in 0..bytes.len())| {
        prop_assert!(Heads::from_bytes(&bytes[..length]).is_err());
    });
}

#[test]
fn a_head_decides_when_an_extraction_is_left_empty() {
    let question = Question::extract("word", "Which?", furcate_engine::ValueFormat::String);
    // Only the texts of the first topic have the value.
    let has_value = |example: &Example| example.labels[0] == Some(0);
    let as_presence =
        |example: &Example| Example::new(&example.text, [Some(usize::from(!has_value(example)))]);
    let training = Vec::from_iter(examples(1).iter().map(as_presence));
    let check = furcate_engine::Extraction::presence_check(&question);
    let engine = open(MODEL);
    let fitted = engine.fit_heads(&[check], &training, &mut |_| {}).unwrap();
    let engine = engine.with_heads(fitted.heads).unwrap();

    let mut found_count = 0;
    for example in &examples(TEST_SEED)[..12] {
        let answer = ask_one(&engine, &example.text, question.clone());
        assert!(answer.fitted);
        assert!(has_value(example) || answer.value.is_none(), "{answer:?}");
        found_count += usize::from(answer.value.is_some());
    }
    assert!(found_count > 0);
}
