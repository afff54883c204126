//! Decision models, against transformers' pipeline and llama.cpp's server.

use std::fs;
use std::path::Path;

use furcate_engine::{
    DecideOptions, Engine, ErrorKind, GenerateOptions, GenerateRequest, Precision, Question,
    Readout, Reply, Request, Result, Strategy,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{copy, decide_all, fixture, options, read_json, set};

/// A GGUF file, or the base model with a kind's own files.
fn folder(kind: &str) -> TempDir {
    fn add(from: &Path, to: &Path) {
        if from.is_file() {
            return fs::copy(from, to).map(drop).unwrap();
        }
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(|entry| entry.unwrap()) {
            add(&entry.path(), &to.join(entry.file_name()));
        }
    }
    let (folder, own) = (copy("decisions/base"), fixture("decisions").join(kind));
    add(
        &own,
        &if own.is_file() {
            folder.path().join("model.gguf")
        } else {
            folder.path().into()
        },
    );
    folder
}

fn try_open(folder: &TempDir) -> Result<Engine> {
    let file = Some(folder.path().join("model.gguf")).filter(|file| file.exists());
    let path = file.unwrap_or(folder.path().into());
    Engine::open(
        path.to_str().unwrap(),
        &options(|own| own.load.precision = Precision::F32),
    )
}

fn decide(engine: &Engine, request: &Request, strategy: Strategy) -> Result<Reply> {
    engine.decide(
        &engine.decider(&DecideOptions::default())?,
        request,
        strategy,
    )
}

fn probabilities(answer: &Value) -> Vec<f64> {
    let listed = answer["probabilities"]
        .as_object()
        .into_iter()
        .flat_map(|all| all.values());
    listed
        .chain(answer.get("noul"))
        .map(|own| own.as_f64().unwrap())
        .collect()
}

fn kinds() -> Vec<String> {
    let expected = read_json(fixture("decisions/expected.json"));
    expected["answers"]
        .as_object()
        .unwrap()
        .keys()
        .cloned()
        .collect()
}

#[test]
fn each_kind_answers_as_its_own_program_does_and_with_the_same_bits_in_any_way() {
    let expected = read_json(fixture("decisions/expected.json"));
    let requests: Vec<Request> = serde_json::from_value(expected["requests"].clone()).unwrap();
    assert_eq!(kinds().len(), 13);
    for kind in kinds() {
        let engine = try_open(&folder(&kind)).unwrap();
        let decider = engine.decider(&DecideOptions::default()).unwrap();
        let chunked = engine.with_limits(|limits| limits.pass_tokens = 37);
        let together = decide_all(&chunked, &decider, &requests, Strategy::Padded);
        for ((nth, request), together) in requests.iter().enumerate().zip(together) {
            let reply = engine.decide(&decider, request, Strategy::Shared).unwrap();
            assert_eq!(together.unwrap().answers, reply.answers, "{kind}");
            for answer in &reply.answers {
                let theirs = probabilities(&expected["answers"][&kind][nth][&answer.question.id]);
                let ours = probabilities(&json!(answer));
                let is_close = ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < 1e-3);
                assert!(
                    is_close && ours.len() == theirs.len(),
                    "{kind}, {answer:?}: {theirs:?}"
                );
                assert_eq!(answer.readout, Some(Readout::Trained));
            }
        }
    }
}

#[test]
fn a_text_is_computed_once_stays_in_the_cache_and_holds_no_mark() {
    let text = "A <|mark|> b <|split|> <|box_end|> <|im_end|> c. ".repeat(12);
    let ask = |id: &str| {
        let (other, instructions) = (format!("{id}2"), format!("{id}?"));
        [
            Question::choice(id, &instructions, ["<|box_end|>", "<|mark|>"]),
            Question::noul(&other, &instructions),
        ]
    };
    for kind in kinds() {
        let engine = try_open(&folder(&kind)).unwrap();
        let answer = |engine: &Engine, ids: &[&str]| {
            let request = Request::new(&text, ids.iter().flat_map(|id| ask(id)));
            decide(engine, &request, Strategy::Shared).unwrap()
        };
        let text_tokens = engine
            .checkpoint()
            .tokenizer()
            .encode(&engine.checkpoint().tokenizer().text(&text));
        let text_tokens = text_tokens.unwrap().len();
        assert!(
            answer(&engine, &["a"]).computed_tokens > text_tokens,
            "{kind}"
        );
        let [warm, cold] = [&engine, &engine.without_cache()].map(|own| answer(own, &["x", "y"]));
        assert_eq!(warm.answers, cold.answers, "{kind}");
        assert_eq!(cold.computed_tokens, cold.input_tokens, "{kind}");
        // JEV names a question's kind before the text.
        let copies = if kind == "judge" { 2 } else { 1 };
        assert!(
            warm.computed_tokens + copies * (text_tokens - 8) < cold.computed_tokens,
            "{kind}"
        );
    }
}

#[test]
fn an_explicit_readout_ignores_the_training() {
    let request = Request::new("A lamp.", [Question::noul("q", "Is it?")]);
    let [trained, plain] = [folder("marked"), copy("decisions/base")].map(|folder| {
        let engine = try_open(&folder).unwrap();
        let decider = engine.decider(&DecideOptions::default().with_readout(Readout::Label));
        engine
            .decide(&decider.unwrap(), &request, Strategy::Shared)
            .unwrap()
            .answers
    });
    assert_eq!(trained, plain);
}

#[test]
fn what_is_not_run_is_refused_by_name() {
    let request = Request::new(
        "a",
        [Question::choice(
            "q",
            "",
            "ABCDEFGHI".chars().map(String::from),
        )],
    );
    let message = |kind: &str, change: &dyn Fn(&Path)| {
        let folder = folder(kind);
        change(folder.path());
        let reply = try_open(&folder).and_then(|own| decide(&own, &request, Strategy::Shared));
        reply
            .unwrap_err()
            .to_string()
            .replace(folder.path().to_str().unwrap(), "")
            .replace('\\', "/")
    };
    let messages = [
        message("kev.gguf", &|folder| {
            let mut bytes = fs::read(folder.join("model.gguf")).unwrap();
            let key = bytes
                .windows(13)
                .position(|own| own == b"decision.type")
                .unwrap();
            bytes[key + 13 + 4 + 8] = b'z';
            fs::write(folder.join("model.gguf"), bytes).unwrap();
        }),
        message("d3", &|folder| {
            let mode = json!("noncausal_full_attention");
            set(
                &folder.join("decision_config.json"),
                "attention_mode",
                &mode,
            );
        }),
        message("usual", &|folder| {
            let template = "a{% for own in question.options %}{{ own }}<|mark|>{% endfor %}";
            fs::write(folder.join("decision_template.jinja"), template).unwrap();
        }),
        message("usual", &|folder| {
            set(&folder.join("decision.json"), "adapter", &json!("../a"))
        }),
        message("usual", &|folder| {
            set(
                &folder.join("decision.json"),
                "temperature",
                &json!({"noul": 0}),
            );
        }),
        message("judge", &|_| {}),
    ];
    insta::assert_snapshot!(messages.join("\n"));

    let engine = try_open(&folder("jev")).unwrap();
    let generated = engine.generate(&[GenerateRequest::prompt("a")], &GenerateOptions::default());
    assert_eq!(
        generated[0].as_ref().unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}
