use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;

use super::{Prompt, Tokenizer, python};
use crate::{Error, ErrorKind, Result};

/// A Jinja template whose own words are markup, and whose variables are users' text.
#[derive(Clone, Debug)]
pub struct TextTemplate {
    environment: Environment<'static>,
    name: String,
}

impl TextTemplate {
    /// Compiles `source`, which errors call `name`. An unknown variable is an error, and white
    /// space is kept as written, except for lines that hold only a block tag.
    pub fn new(name: &str, source: &str) -> Result<Self> {
        Self::with_settings(name, Prompt::markup(source), |environment| {
            environment.set_undefined_behavior(UndefinedBehavior::Strict);
            environment.set_keep_trailing_newline(true);
        })
    }

    /// Compiles `source` in the environment that transformers renders chat templates in.
    pub(super) fn with_tokens(name: &str, source: Prompt, tokens: &[(&str, &str)]) -> Result<Self> {
        Self::with_settings(name, source, |environment| {
            for &(name, token) in tokens {
                environment.add_global(name.to_owned(), token);
            }
        })
    }

    fn with_settings(
        name: &str,
        Prompt(source): Prompt,
        adjust: impl FnOnce(&mut Environment<'static>),
    ) -> Result<Self> {
        let mut environment = Environment::new();
        python::imitate(&mut environment);
        adjust(&mut environment);
        // Jinja reads every kind of line end as a line feed.
        let source = source.replace("\r\n", "\n");
        environment
            .add_template_owned(name.to_owned(), source)
            .map_err(failed)?;
        Ok(Self {
            environment,
            name: name.to_owned(),
        })
    }

    pub(super) fn reads(&self, variable: &str) -> bool {
        let template = self.environment.get_template(&self.name);
        template.is_ok_and(|template| template.undeclared_variables(false).contains(variable))
    }

    /// Renders the template. Every string in `variables` stays text.
    pub fn render(&self, tokenizer: &Tokenizer, variables: &Value) -> Result<Prompt> {
        let template = self.environment.get_template(&self.name).map_err(failed)?;
        template
            .render(as_text(tokenizer, variables))
            .map(Prompt)
            .map_err(|error| match undefined_part(&error, template.source()) {
                Some(part) => Error::new(
                    ErrorKind::Template,
                    format!("template error: {error}, in `{part}`"),
                ),
                None => failed(error),
            })
    }
}

/// The expression that met an undefined value, with the names that lead up to it.
fn undefined_part<'a>(error: &minijinja::Error, source: &'a str) -> Option<&'a str> {
    let is_about_one = error.kind() == minijinja::ErrorKind::UndefinedError
        || error
            .detail()
            .is_some_and(|detail| detail.contains("undefined"));
    let place = error.range().filter(|_| is_about_one)?;
    let is_in_name = |own: char| own.is_alphanumeric() || "_.[]'\"".contains(own);
    let start = source
        .get(..place.start)?
        .trim_end_matches(is_in_name)
        .len();
    source.get(start..place.end)?.lines().next()
}

fn as_text(tokenizer: &Tokenizer, value: &Value) -> minijinja::Value {
    let text = |text: &str| minijinja::Value::from(tokenizer.text(text).0);
    let entry = |(key, item): (&String, &Value)| {
        // Templates compare these with their own words, so they must stay as they are.
        let name = if is_identifier(key) {
            key.as_str().into()
        } else {
            text(key)
        };
        let item = match (key.as_str(), item) {
            ("role" | "type", Value::String(word)) if is_identifier(word) => word.as_str().into(),
            _ => as_text(tokenizer, item),
        };
        (name, item)
    };
    match value {
        Value::String(string) => text(string),
        Value::Array(items) => items.iter().map(|item| as_text(tokenizer, item)).collect(),
        Value::Object(entries) => entries.iter().map(entry).collect(),
        scalar => minijinja::Value::from_serialize(scalar),
    }
}

fn is_identifier(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn failed(error: minijinja::Error) -> Error {
    Error::new(ErrorKind::Template, format!("template error: {error}"))
}
