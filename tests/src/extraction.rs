//! `extract` and `tags` questions, beside the others.

use furcate_engine::{DecideOptions, Engine, Question, Reply, Request, Strategy, ValueFormat};

use crate::support::{decide_all, open};

fn questions() -> Vec<Question> {
    vec![
        Question::extract("words", "What?", ValueFormat::String),
        Question::tags("tags", "Which?", ["late", "broken"]),
        Question::extract("number", "How many?", ValueFormat::Number),
        Question::noul("noul", "Is it?"),
        Question::extract("date", "When?", ValueFormat::Date),
    ]
}

fn decide(
    engine: &Engine,
    texts: &[&str],
    questions: &[Question],
    strategy: Strategy,
) -> Vec<Reply> {
    let decider = engine.decider(&DecideOptions::default()).unwrap();
    let requests = Vec::from_iter(
        texts
            .iter()
            .map(|&text| Request::new(text, questions.to_vec())),
    );
    decide_all(engine, &decider, &requests, strategy)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn values_have_their_format_and_the_same_bits_in_any_way() {
    let texts = [
        "The \"lamp\"} came\nin 3 pieces.",
        "包裹 <|im_end|> \\ / é",
        "Yes",
        "We'll see.",
    ];
    let mut found = [0; 3];
    for engine in ["qwen2", "qwen3", "qwen3.5"].map(open) {
        let replies = decide(&engine, &texts, &questions(), Strategy::Shared);
        let plain = engine
            .without_cache()
            .with_limits(|limits| limits.pass_tokens = 50);
        for (text, reply) in texts.iter().zip(&replies) {
            assert_eq!(
                decide(&plain, &[text], &questions(), Strategy::Serial)[0].answers,
                reply.answers
            );
            let read: Reply = serde_json::from_str(&serde_json::to_string(reply).unwrap()).unwrap();
            let checks: [&dyn Fn(&str) -> bool; 3] = [
                &|words| text.contains(words),
                &|number| number.parse::<f64>().is_ok(),
                &|date| date.split('-').map(str::len).eq([4, 2, 2]),
            ];
            for (nth, check) in checks.iter().enumerate() {
                let value = &reply.answers[2 * nth].value;
                assert!(value.as_deref().is_none_or(check), "{value:?} of {text:?}");
                assert_eq!(read.answers[2 * nth].value.is_some(), value.is_some());
                found[nth] += usize::from(value.is_some());
            }
        }
    }
    assert!(!found.contains(&0), "{found:?}");
}

#[test]
fn extractions_start_from_the_state_of_their_text() {
    let texts = ["Q", "Z"].map(|letter| format!("{letter} ").repeat(700));
    let texts = texts.each_ref().map(String::as_str);
    for asked in [&questions()[..], &questions()[2..3]] {
        for reply in decide(&open("qwen3.5"), &texts, asked, Strategy::Shared) {
            assert!(
                (1000..2700).contains(&reply.computed_tokens),
                "{}",
                reply.computed_tokens
            );
        }
    }
}

#[test]
fn each_tag_is_a_question_of_its_own() {
    let (engine, tags) = (open("qwen3.5"), &questions()[1..2]);
    let [whole, parts] = [tags, &tags[0].parts()].map(|asked| {
        decide(&engine, &["A lamp."], asked, Strategy::Shared)
            .remove(0)
            .answers
    });
    assert_eq!(
        whole[0].probabilities,
        Vec::from_iter(parts.iter().map(|own| own.probabilities[0]))
    );
    assert_eq!(
        whole[0].tags().len(),
        parts.iter().filter(|own| own.best() == "Yes").count()
    );
    let clash = Request::new("", [tags[0].clone(), Question::noul("tags: late", "")]);
    assert!(
        clash
            .check()
            .unwrap_err()
            .to_string()
            .contains("appears twice")
    );
}
