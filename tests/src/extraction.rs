//! `extract` and `tags` questions, beside the others.

use furcate_engine::{Engine, Question, Reply, Request, Strategy, ValueFormat};

use crate::support::*;

fn tags_question() -> Question {
    Question::tags("tags", "Which?", ["late", "broken"])
}

fn number_question() -> Question {
    Question::extract("number", "How many?", ValueFormat::Number)
}

fn questions() -> Vec<Question> {
    vec![
        Question::extract("words", "What?", ValueFormat::String),
        tags_question(),
        number_question(),
        Question::noul("noul", "Is it?"),
        Question::extract("date", "When?", ValueFormat::Date),
    ]
}

/// Asks the same questions about each text, in one batch.
fn ask(engine: &Engine, texts: &[&str], questions: &[Question], strategy: Strategy) -> Vec<Reply> {
    let requests = texts
        .iter()
        .map(|&text| Request::new(text, questions.to_vec()));
    unwrap_all(decide_all(engine, &Vec::from_iter(requests), strategy))
}

/// Whether `value` has the format that the question `id` asks for.
fn is_well_formed(id: &str, value: &str, text: &str) -> bool {
    match id {
        "words" => text.contains(value),
        "number" => value.parse::<f64>().is_ok(),
        "date" => value.split('-').map(str::len).eq([4, 2, 2]),
        _ => unreachable!("{id} extracts nothing"),
    }
}

#[test]
fn values_have_their_format_and_the_same_bits_in_any_way() {
    const EXTRACTIONS: [&str; 3] = ["words", "number", "date"];
    let texts = [
        "The \"lamp\"} came\nin 3 pieces.",
        "包裹 <|im_end|> \\ / é",
        "Yes",
        "We'll see.",
    ];
    let mut never_found = EXTRACTIONS.to_vec();
    for engine in ["qwen2", "qwen3", "qwen3.5"].map(open) {
        let replies = ask(&engine, &texts, &questions(), Strategy::Shared);
        let plain = with_pass_tokens(&engine.without_cache(), 50);
        for (text, reply) in texts.iter().zip(&replies) {
            let alone = ask(&plain, &[text], &questions(), Strategy::Serial).remove(0);
            assert_eq!(alone.answers, reply.answers);

            let json = serde_json::to_string(reply).unwrap();
            let read_back: Reply = serde_json::from_str(&json).unwrap();
            for id in EXTRACTIONS {
                let value = &reply.answer(id).unwrap().value;
                assert_eq!(
                    read_back.answer(id).unwrap().value.is_some(),
                    value.is_some()
                );
                if let Some(value) = value {
                    assert!(is_well_formed(id, value, text), "{value:?} of {text:?}");
                    never_found.retain(|&other| other != id);
                }
            }
        }
    }
    assert!(never_found.is_empty(), "{never_found:?}");
}

#[test]
fn extractions_start_from_the_state_of_their_text() {
    let first = "Q ".repeat(700);
    let second = "Z ".repeat(700);
    // Each text has 1,400 tokens, so computing it twice would pass the upper bound.
    for questions in [questions(), vec![number_question()]] {
        let engine = open("qwen3.5");
        for reply in ask(&engine, &[&first, &second], &questions, Strategy::Shared) {
            let computed = reply.computed_tokens;
            assert!((1000..2700).contains(&computed), "{computed}");
        }
    }
}

#[test]
fn each_tag_is_a_question_of_its_own() {
    let engine = open("qwen3.5");
    let answers = |questions: &[Question]| {
        let mut replies = ask(&engine, &["A lamp."], questions, Strategy::Shared);
        replies.remove(0).answers
    };
    let whole = answers(&[tags_question()]).remove(0);
    let parts = answers(&tags_question().parts());

    let yes_probabilities = Vec::from_iter(parts.iter().map(|part| part.probabilities[0]));
    assert_eq!(whole.probabilities, yes_probabilities);
    let yeses = parts.iter().filter(|part| part.best() == "Yes").count();
    assert_eq!(whole.tags().len(), yeses);

    let clash = Request::new("", [tags_question(), Question::noul("tags: late", "")]);
    assert_fails_with(clash.check(), "appears twice");
}
