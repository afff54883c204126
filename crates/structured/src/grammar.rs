//! Writes constraints as grammars, in llguidance's Lark syntax.

use furcate_core::{Error, Result};
use serde_json::{Value, json};
use unicode_segmentation::UnicodeSegmentation;

use crate::compiler::check_grammar_size;
use crate::schema::complexity::Complexity;
use crate::schema::{self, SchemaCheck};
use crate::structure::Constraint;

pub(crate) struct AnswerGrammar {
    pub source: String,
    /// For a schema that the grammar enforces only in part.
    pub check: Option<SchemaCheck>,
}

pub(crate) fn for_constraint(constraint: &Constraint) -> Result<AnswerGrammar> {
    let mut complexity = Complexity::default();
    let mut check = None;
    let start = match constraint {
        Constraint::JsonObject => {
            schema::to_rule(&json!({"type": "object"}), &mut complexity)?.rule
        }
        Constraint::JsonSchema(schema) => {
            let rule = schema::to_rule(schema, &mut complexity)?;
            check = rule.is_relaxed.then(|| SchemaCheck::new(schema.clone()));
            rule.rule
        }
        Constraint::Regex(regex) => {
            check_grammar_size(regex.len())?;
            complexity.add_regex(regex)?;
            regex_literal(regex)
        }
        Constraint::Choices(choices) if choices.is_empty() => {
            return Err(Error::input("give at least one choice"));
        }
        Constraint::Choices(choices) => {
            // All choices form one lexeme, so that none hides a longer one that starts with it.
            let literals: Vec<_> = choices.iter().map(|choice| literal(choice)).collect();
            format!("CHOICE\nCHOICE: {}", any_of(&literals))
        }
    };
    let source = format!("start: {start}\n");
    Ok(AnswerGrammar { source, check })
}

/// The grammar of [`Guides::for_value`](crate::Guides::for_value). The value is one lexeme, so
/// that a quote within the text does not end it.
pub(crate) fn for_value(patterns: &[String], text: &str) -> String {
    let found = if patterns.is_empty() {
        format!("%regex {}", json!({"substring_chunks": words(text)}))
    } else {
        Vec::from_iter(patterns.iter().map(|pattern| regex_literal(pattern))).join(" & ")
    };
    format!("start: VALUE\nVALUE: FOUND \"\\\".\"\nFOUND: {found}\n")
}

/// Cuts a text into words, and what lies between them. In scripts without spaces, such as Chinese,
/// each character is a word.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for word in text.split_word_bounds() {
        // Unicode keeps "Tesco's" together.
        match word.rfind(['\'', '’']) {
            Some(offset) if offset > 0 => words.extend([&word[..offset], &word[offset..]]),
            _ => words.push(word),
        }
    }
    words
}

/// Lark quotes a string as JSON does.
pub(crate) fn literal(text: &str) -> String {
    Value::from(text).to_string()
}

pub(crate) fn regex_literal(regex: &str) -> String {
    format!("/{}/", llguidance::regex_to_lark(regex, ""))
}

pub(crate) fn any_of(alternatives: &[String]) -> String {
    alternatives.join(" | ")
}
