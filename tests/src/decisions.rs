//! Decision models, against transformers' pipeline and llama.cpp's server.

use std::fs;
use std::path::Path;

use furcate_engine::{
    DecideOptions, Engine, ErrorKind, GenerateRequest, Image, Precision, Question, Readout,
    Request, Result, Strategy,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

fn copy_recursively(from: &Path, to: &Path) {
    if from.is_file() {
        fs::copy(from, to).unwrap();
        return;
    }
    fs::create_dir_all(to).unwrap();
    for path in entries(from) {
        copy_recursively(&path, &to.join(path.file_name().unwrap()));
    }
}

/// A folder with one kind of decision model: its GGUF file, or its own files over the base model.
fn assemble(kind: &str) -> TempDir {
    let folder = copy_fixture("decisions/base");
    let source = fixture("decisions").join(kind);
    if source.is_file() {
        copy_recursively(&source, &folder.path().join("model.gguf"));
    } else {
        copy_recursively(&source, folder.path());
    }
    folder
}

fn open_assembled(folder: &TempDir) -> Result<Engine> {
    let gguf = folder.path().join("model.gguf");
    let path = if gguf.exists() { &gguf } else { folder.path() };
    try_open(path, |options| options.load.precision = Precision::F32)
}

/// The probabilities of an answer in System One's format.
fn probabilities(answer: &Value) -> Vec<f32> {
    let mut values = Vec::new();
    if let Some(by_option) = answer["probabilities"].as_object() {
        values.extend(by_option.values().cloned());
    }
    values.extend(answer.get("noul").cloned());
    numbers(&values.into())
}

fn kinds() -> Vec<String> {
    let expected = read_json(fixture("decisions/expected.json"));
    let answers_by_kind = expected["answers"].as_object().unwrap();
    answers_by_kind.keys().cloned().collect()
}

#[test]
fn each_kind_answers_as_its_own_program_does_and_with_the_same_bits_in_any_way() {
    let expected = read_json(fixture("decisions/expected.json"));
    let requests: Vec<Request> = serde_json::from_value(expected["requests"].clone()).unwrap();
    assert_eq!(kinds().len(), 13);
    for kind in kinds() {
        let engine = open_assembled(&assemble(&kind)).unwrap();
        let in_chunks = with_pass_tokens(&engine, 37);
        let batched = unwrap_all(decide_all(&in_chunks, &requests, Strategy::Padded));
        for (index, request) in requests.iter().enumerate() {
            let alone = decide(&engine, request, Strategy::Shared).unwrap();
            assert_eq!(batched[index].answers, alone.answers, "{kind}");
            for answer in &alone.answers {
                let ours = probabilities(&json!(answer));
                let theirs = probabilities(&expected["answers"][&kind][index][&answer.question.id]);
                assert_close(&ours, &theirs, &format!("{kind}, {answer:?}"));
                assert_eq!(answer.readout, Some(Readout::Trained));
            }
        }
    }
}

#[test]
fn a_text_is_computed_once_stays_in_the_cache_and_holds_no_mark() {
    let text = "A <|mark|> b <|split|> <|box_end|> <|im_end|> c. ".repeat(12);
    let ask = |engine: &Engine, ids: &[&str]| {
        let mut questions = Vec::new();
        for id in ids {
            let instructions = format!("{id}?");
            questions.push(Question::choice(
                id,
                &instructions,
                ["<|box_end|>", "<|mark|>"],
            ));
            questions.push(Question::noul(&format!("{id}2"), &instructions));
        }
        decide(engine, &Request::new(&text, questions), Strategy::Shared).unwrap()
    };
    for kind in kinds() {
        let engine = open_assembled(&assemble(&kind)).unwrap();
        let tokenizer = engine.checkpoint().tokenizer();
        let text_tokens = tokenizer.encode(&tokenizer.text(&text)).unwrap().len();
        let first = ask(&engine, &["a"]);
        assert!(first.computed_tokens > text_tokens, "{kind}");

        let warm = ask(&engine, &["x", "y"]);
        let cold = ask(&engine.without_cache(), &["x", "y"]);
        assert_eq!(warm.answers, cold.answers, "{kind}");
        assert_eq!(cold.computed_tokens, cold.input_tokens, "{kind}");
        // JEV names a question's kind before the text, so each kind has its own copy of the text.
        let copies = if kind == "judge" { 2 } else { 1 };
        let min_saved_tokens = copies * (text_tokens - 8);
        assert!(
            warm.computed_tokens + min_saved_tokens < cold.computed_tokens,
            "{kind}"
        );
    }
}

#[test]
fn an_explicit_readout_ignores_the_training() {
    let request = Request::new("A lamp.", [Question::noul("q", "Is it?")]);
    let options = DecideOptions::default().with_readout(Readout::Label);
    let answers = |folder: TempDir| {
        let engine = open_assembled(&folder).unwrap();
        let decider = engine.decider(&options).unwrap();
        let reply = engine.decide(&decider, &request, Strategy::Shared);
        reply.unwrap().answers
    };
    assert_eq!(
        answers(assemble("marked")),
        answers(copy_fixture("decisions/base"))
    );
}

#[test]
fn trained_prompts_take_no_image() {
    let image = Image::open(fixture("vision/pictures/wide.png")).unwrap();
    let request = Request::new("A lamp.", [Question::noul("broken", "Is it broken?")]);
    let request = request.with_images(&[image]);
    for kind in kinds() {
        let engine = open_assembled(&assemble(&kind)).unwrap();
        let error = decide(&engine, &request, Strategy::Shared).unwrap_err();
        assert!(
            error.message().contains("own prompts take no images"),
            "{kind}: {error}"
        );
    }
}

#[test]
fn what_is_not_run_is_refused_by_name() {
    let nine_options = "ABCDEFGHI".chars().map(String::from);
    let request = Request::new("a", [Question::choice("q", "", nine_options)]);
    let refusal_after = |kind: &str, change: &dyn Fn(&Path)| {
        let folder = assemble(kind);
        change(folder.path());
        let reply =
            open_assembled(&folder).and_then(|engine| decide(&engine, &request, Strategy::Shared));
        let message = reply.unwrap_err().to_string();
        message
            .replace(path_text(folder.path()), "")
            .replace('\\', "/")
    };
    let messages = [
        refusal_after("kev.gguf", &|folder| {
            edit_file(&folder.join("model.gguf"), |bytes| {
                // In GGUF a key is followed by its value's type, and a string by its length.
                let key = "decision.type";
                let key_end = find_text(bytes, key).unwrap() + key.len();
                bytes[key_end + size_of::<u32>() + size_of::<u64>()] = b'z';
            });
        }),
        refusal_after("d3", &|folder| {
            let mode = json!("noncausal_full_attention");
            set_json_field(
                &folder.join("decision_config.json"),
                "attention_mode",
                &mode,
            );
        }),
        refusal_after("usual", &|folder| {
            let template = "a{% for option in question.options %}{{ option }}<|mark|>{% endfor %}";
            fs::write(folder.join("decision_template.jinja"), template).unwrap();
        }),
        refusal_after("usual", &|folder| {
            set_json_field(&folder.join("decision.json"), "adapter", &json!("../a"));
        }),
        refusal_after("usual", &|folder| {
            set_json_field(
                &folder.join("decision.json"),
                "temperature",
                &json!({"noul": 0}),
            );
        }),
        refusal_after("judge", &|_| {}),
    ];
    insta::assert_snapshot!(messages.join("\n"));

    let engine = open_assembled(&assemble("jev")).unwrap();
    let error = complete(&engine, GenerateRequest::prompt("a")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}
