//! The variables that each dialect's template is given.

use std::ops::Range;

use furcate_core::json::Json;
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

use crate::format::{Format, PromptDialect};
use crate::question::{Candidate, Question, QuestionKind, YES_INDEX};
use crate::request::Request;

/// The order in which a prompt lists a question's options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OptionOrder {
    AsGiven,
    Reversed,
}

/// Makes the variables for each of a request's prompts.
pub(super) struct Variables<'a> {
    format: &'a Format,
    questions: &'a [Question],
    /// The labels of each question's options.
    labels: Vec<Vec<String>>,
    state: Value,
}

/// An option as a template sees it.
struct TemplateOption {
    key: String,
    description: Value,
}

impl<'a> Variables<'a> {
    pub fn new(format: &'a Format, request: &'a Request, labels: Vec<Vec<String>>) -> Self {
        let state = to_value(&request.state, request.is_structured);
        let state = if format.dialect == PromptDialect::H2oLightning && !state.is_string() {
            state.to_string().into()
        } else {
            as_in_training(format.dialect, state)
        };
        Self {
            format,
            questions: &request.questions,
            labels,
            state,
        }
    }

    /// The variables of the prompt that asks the questions with these indices.
    pub fn for_prompt(&self, questions: Range<usize>, order: OptionOrder) -> Value {
        if self.format.dialect == PromptDialect::Transformers {
            let questions: Vec<Value> = questions
                .map(|index| self.transformers_question(index))
                .collect();
            return json!({
                "state": self.state,
                "question": questions[0],
                "questions": questions,
                "messages": [{"role": "user", "content": ""}],
                "add_generation_prompt": true,
                "enable_thinking": false,
            });
        }
        let mut variables = self.llama_question(questions.start, order);
        variables["state"] = self.state.clone();
        variables["images"] = json!([]);
        if self.format.dialect == PromptDialect::Nimble {
            variables["questions"] = (0..self.questions.len())
                .map(|index| self.llama_question(index, OptionOrder::AsGiven))
                .collect();
        }
        variables
    }

    fn transformers_question(&self, index: usize) -> Value {
        let question = &self.questions[index];
        let instructions = match question.instructions.as_str() {
            "" => Value::Null,
            text => to_value(text, question.is_structured),
        };
        let mut keys = Vec::new();
        let mut descriptions = Vec::new();
        for option in self.options(question) {
            keys.push(option.key);
            descriptions.push(option.description);
        }
        json!({
            "name": question.id,
            "type": question.kind.name(),
            "instructions": instructions,
            "options": keys,
            "labels": self.labels[index],
            "descriptions": descriptions,
        })
    }

    fn llama_question(&self, index: usize, order: OptionOrder) -> Value {
        let question = &self.questions[index];
        let dialect = self.format.dialect;
        let mut options = self.options(question);
        if order == OptionOrder::Reversed {
            options.reverse();
        }
        let mut labelled_options = Vec::new();
        for (option, label) in options.into_iter().zip(&self.labels[index]) {
            let description = match option.description {
                Value::Null => Value::Null,
                description => as_in_training(dialect, description),
            };
            labelled_options.push(json!({
                "key": as_in_training(dialect, option.key.into()),
                "description": description,
                "label": label,
            }));
        }
        let instructions = to_value(&question.instructions, question.is_structured);
        let instructions = match (dialect, instructions) {
            (PromptDialect::H2oLightning, Value::String(text)) => text.trim_start().into(),
            (PromptDialect::H2oLightning, structured) => python_json_dumps(&structured).into(),
            (_, instructions) => as_in_training(dialect, instructions),
        };
        json!({
            "id": question.id,
            "type": question.kind.name(),
            "instructions": instructions,
            "options": labelled_options,
        })
    }

    /// A question's options, in the order of the model's outputs.
    fn options(&self, question: &Question) -> Vec<TemplateOption> {
        let mut options = Vec::new();
        for (index, option) in question.options.iter().enumerate() {
            let key = match question.kind {
                QuestionKind::Noul => (index == YES_INDEX).to_string(),
                QuestionKind::Score => index.to_string(),
                _ => option.name.clone(),
            };
            let description = self.description(question.kind, option);
            options.push(TemplateOption { key, description });
        }
        if question.kind == QuestionKind::Noul && !self.format.true_first {
            options.reverse();
        }
        options
    }

    /// The key of a level is its index, so its name goes into its description.
    fn description(&self, kind: QuestionKind, option: &Candidate) -> Value {
        let takes_structure = self.format.dialect != PromptDialect::H2oLightning;
        match (kind, &option.description) {
            (QuestionKind::Score, None) => {
                to_value(&option.name, takes_structure && option.level.is_some())
            }
            (QuestionKind::Score, Some(text)) => format!("{}: {text}", option.name).into(),
            (_, None) => Value::Null,
            (_, Some(text)) => to_value(text, takes_structure && option.is_structured),
        }
    }
}

/// The object or array that a structured text stands for, and any other text as a string.
fn to_value(text: &str, is_structured: bool) -> Value {
    if is_structured
        && let Ok(json) = Json::parse(text)
        && let Ok(value) = json.to("JSON")
    {
        return value;
    }
    text.into()
}

/// A value in the form that the dialect's models were trained on.
fn as_in_training(dialect: PromptDialect, mut value: Value) -> Value {
    match dialect {
        PromptDialect::Lev => value.sort_all_objects(),
        PromptDialect::Kev => value = with_broken_bars(&outline(&value, 0)).into(),
        _ => {}
    }
    value
}

/// Writes objects and arrays as indented lines.
fn outline(value: &Value, depth: usize) -> String {
    let margin = "  ".repeat(depth);
    let mut lines = Vec::new();
    match value {
        Value::Null => {}
        Value::Bool(true) => return "True".into(),
        Value::Bool(false) => return "False".into(),
        Value::String(text) => return text.clone(),
        Value::Number(number) => return number.to_string(),
        Value::Array(items) => {
            for item in items {
                let item = outline(item, depth + 1);
                lines.push(format!("{margin}- {}", item.trim_ascii_start()));
            }
        }
        Value::Object(members) => {
            for (key, item) in members {
                let is_nested = item.is_object() || item.is_array();
                let gap = if is_nested { '\n' } else { ' ' };
                lines.push(format!("{margin}{key}:{gap}{}", outline(item, depth + 1)));
            }
        }
    }
    lines.join("\n")
}

/// Writes each `<|name|>` as `<¦name¦>`, which is how Kev keeps special tokens out of a text.
fn with_broken_bars(text: &str) -> String {
    let mut pieces = text.split("<|");
    let mut written = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let after_name = piece.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let name = &piece[..piece.len() - after_name.len()];
        match after_name.strip_prefix("|>") {
            Some(rest) if !name.is_empty() => written.extend(["<¦", name, "¦>", rest]),
            _ => written.extend(["<|", piece]),
        }
    }
    written
}

/// Python's `json.dumps(value, indent=1)`, which escapes DEL and everything beyond ASCII.
fn python_json_dumps(value: &Value) -> String {
    let mut writer = Serializer::with_formatter(Vec::new(), PrettyFormatter::with_indent(b" "));
    let outcome = value.serialize(&mut writer);
    outcome.expect("writing to memory cannot fail");
    let mut escaped = String::new();
    for unit in String::from_utf8_lossy(&writer.into_inner()).encode_utf16() {
        match u8::try_from(unit) {
            Ok(ascii @ ..0x7f) => escaped.push(char::from(ascii)),
            _ => escaped.push_str(&format!("\\u{unit:04x}")),
        }
    }
    escaped
}
