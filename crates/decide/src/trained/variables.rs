//! What each dialect's template is given.

use std::ops::Range;

use furcate_core::decision::{Dialect, Format};
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

use crate::question::as_written;
use crate::{Candidate, Question, QuestionKind, Request};

/// A request, with the labels of each question's options.
pub(super) struct Asked<'a> {
    format: &'a Format,
    questions: &'a [Question],
    labels: Vec<Vec<String>>,
    state: Value,
}

impl<'a> Asked<'a> {
    pub fn new(format: &'a Format, request: &'a Request, labels: Vec<Vec<String>>) -> Self {
        let state = match (format.dialect, value(&request.state, request.is_structured)) {
            (Dialect::H2oLightning, state) if !state.is_string() => state.to_string().into(),
            (dialect, state) => prepared(dialect, state),
        };
        Self {
            format,
            questions: &request.questions,
            labels,
            state,
        }
    }

    pub fn variables(&self, range: Range<usize>, is_reversed: bool) -> Value {
        if self.format.dialect == Dialect::Transformers {
            let questions = Vec::from_iter(range.map(|nth| self.for_transformers(nth)));
            return json!({
                "state": self.state,
                "question": questions[0],
                "questions": questions,
                "messages": [{"role": "user", "content": ""}],
                "add_generation_prompt": true,
                "enable_thinking": false,
            });
        }
        let mut variables = self.for_llama(range.start, is_reversed);
        (variables["state"], variables["images"]) = (self.state.clone(), json!([]));
        if self.format.dialect == Dialect::Nimble {
            let all = (0..self.questions.len()).map(|nth| self.for_llama(nth, false));
            variables["questions"] = all.collect();
        }
        variables
    }

    fn for_transformers(&self, nth: usize) -> Value {
        let question = &self.questions[nth];
        let (keys, descriptions): (Vec<_>, Vec<_>) = self.options(question).into_iter().unzip();
        let instructions = Some(&question.instructions).filter(|text| !text.is_empty());
        json!({
            "name": question.id,
            "type": question.kind.name(),
            "instructions": instructions.map(|text| value(text, question.is_structured)),
            "options": keys,
            "labels": self.labels[nth],
            "descriptions": descriptions,
        })
    }

    fn for_llama(&self, nth: usize, is_reversed: bool) -> Value {
        let (question, dialect) = (&self.questions[nth], self.format.dialect);
        let mut options = self.options(question);
        if is_reversed {
            options.reverse();
        }
        let options = options
            .into_iter()
            .zip(&self.labels[nth])
            .map(|((key, about), label)| {
                let about = if about.is_null() {
                    about
                } else {
                    prepared(dialect, about)
                };
                json!({"key": prepared(dialect, key.into()), "description": about, "label": label})
            });
        let instructions = match (
            dialect,
            value(&question.instructions, question.is_structured),
        ) {
            (Dialect::H2oLightning, Value::String(text)) => text.trim_start().into(),
            (Dialect::H2oLightning, structured) => indented_ascii(&structured).into(),
            (_, instructions) => prepared(dialect, instructions),
        };
        json!({
            "id": question.id,
            "type": question.kind.name(),
            "instructions": instructions,
            "options": Vec::from_iter(options),
        })
    }

    /// Each option's key and description, in the order of the model's outputs.
    fn options(&self, question: &Question) -> Vec<(String, Value)> {
        let about = |option: &Candidate| match (&option.description, option.is_structured) {
            (Some(_), true) if self.format.dialect == Dialect::H2oLightning => {
                json!(option.description)
            }
            (text, is_structured) => json!(text.as_ref().map(|own| value(own, is_structured))),
        };
        let options = question.options.iter().enumerate().map(|(nth, option)| {
            let is_structured =
                option.level.is_some() && self.format.dialect != Dialect::H2oLightning;
            match (question.kind, &option.description) {
                (QuestionKind::Noul, _) => ((nth == 0).to_string(), about(option)),
                (QuestionKind::Score, None) => {
                    (nth.to_string(), value(&option.name, is_structured))
                }
                (QuestionKind::Score, Some(about)) => {
                    (nth.to_string(), format!("{}: {about}", option.name).into())
                }
                _ => (option.name.clone(), about(option)),
            }
        });
        let mut options = Vec::from_iter(options);
        if question.kind == QuestionKind::Noul && !self.format.true_first {
            options.reverse();
        }
        options
    }
}

fn value(text: &str, is_structured: bool) -> Value {
    let structured = is_structured.then(|| as_written(text, true).to("JSON").ok());
    structured.flatten().unwrap_or_else(|| text.into())
}

/// A value in the form that the dialect's models were trained on.
fn prepared(dialect: Dialect, mut value: Value) -> Value {
    match dialect {
        Dialect::Lev => value.sort_all_objects(),
        Dialect::Kev => value = with_broken_bars(&outline(&value, 0)).into(),
        _ => {}
    }
    value
}

/// Objects and arrays as indented lines.
fn outline(value: &Value, depth: usize) -> String {
    let margin = "  ".repeat(depth);
    let lines: Vec<String> = match value {
        Value::Null => return String::new(),
        Value::Bool(true) => return "True".into(),
        Value::Bool(false) => return "False".into(),
        Value::String(text) => return text.clone(),
        Value::Number(number) => return number.to_string(),
        Value::Array(items) => Vec::from_iter(
            items
                .iter()
                .map(|item| format!("{margin}- {}", outline(item, depth + 1).trim_ascii_start())),
        ),
        Value::Object(entries) => Vec::from_iter(entries.iter().map(|(key, item)| {
            let gap = if item.is_object() || item.is_array() {
                '\n'
            } else {
                ' '
            };
            format!("{margin}{key}:{gap}{}", outline(item, depth + 1))
        })),
    };
    lines.join("\n")
}

/// Writes each `<|name|>` as `<¦name¦>`.
fn with_broken_bars(text: &str) -> String {
    let mut parts = text.split("<|");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |written, part| {
        let end = part.trim_start_matches(|own: char| own.is_ascii_alphanumeric() || own == '_');
        match (&part[..part.len() - end.len()], end.strip_prefix("|>")) {
            (name, Some(rest)) if !name.is_empty() => written + "<¦" + name + "¦>" + rest,
            _ => written + "<|" + part,
        }
    })
}

/// Python's `json.dumps(value, indent=1)`.
fn indented_ascii(value: &Value) -> String {
    let mut writer = Serializer::with_formatter(Vec::new(), PrettyFormatter::with_indent(b" "));
    value
        .serialize(&mut writer)
        .expect("writing to memory cannot fail");
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(ascii @ ..0x7f) => char::from(ascii).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    String::from_utf8_lossy(&writer.into_inner())
        .encode_utf16()
        .map(escape)
        .collect()
}
