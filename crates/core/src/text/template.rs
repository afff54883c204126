//! Jinja templates that keep their own markup apart from users' text.

use furcate_forest::{Error, ErrorKind, Result};
use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;

use super::jinja;
use super::prompt::Prompt;
use super::tokenizer::Tokenizer;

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
        let mut environment = jinja::environment();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_keep_trailing_newline(true);
        Self::compile(environment, name, &Prompt::markup(source))
    }

    /// Compiles `source` as transformers compiles a chat template. `special_tokens` are variables
    /// such as `eos_token`, whose values are markup.
    #[doc(hidden)]
    pub fn with_special_tokens(
        name: &str,
        source: &Prompt,
        special_tokens: &[(&str, &str)],
    ) -> Result<Self> {
        let mut environment = jinja::environment();
        for &(variable, token) in special_tokens {
            environment.add_global(variable.to_owned(), token);
        }
        Self::compile(environment, name, source)
    }

    fn compile(mut environment: Environment<'static>, name: &str, source: &Prompt) -> Result<Self> {
        // Jinja reads every kind of line end as a line feed.
        let source = source.0.replace("\r\n", "\n");
        environment
            .add_template_owned(name.to_owned(), source)
            .map_err(template_error)?;
        Ok(Self {
            environment,
            name: name.to_owned(),
        })
    }

    #[doc(hidden)]
    pub fn reads(&self, variable: &str) -> bool {
        let include_attributes = false;
        let Ok(template) = self.environment.get_template(&self.name) else {
            return false;
        };
        let variables = template.undeclared_variables(include_attributes);
        variables.contains(variable)
    }

    /// Renders the template. Every string in `variables` stays text.
    pub fn render(&self, tokenizer: &Tokenizer, variables: &Value) -> Result<Prompt> {
        let template = self.environment.get_template(&self.name);
        let template = template.map_err(template_error)?;
        match template.render(protect(tokenizer, variables)) {
            Ok(rendered) => Ok(Prompt(rendered)),
            Err(error) => match undefined_expression(&error, template.source()) {
                Some(expression) => Err(template_error(format!("{error}, in `{expression}`"))),
                None => Err(template_error(error)),
            },
        }
    }
}

/// The expression that met an undefined value, with the names that lead up to it.
fn undefined_expression<'a>(error: &minijinja::Error, source: &'a str) -> Option<&'a str> {
    let mentions_undefined = error
        .detail()
        .is_some_and(|text| text.contains("undefined"));
    if error.kind() != minijinja::ErrorKind::UndefinedError && !mentions_undefined {
        return None;
    }
    let range = error.range()?;
    let is_in_name = |c: char| c.is_alphanumeric() || "_.[]'\"".contains(c);
    let before = source.get(..range.start)?.trim_end_matches(is_in_name);
    source.get(before.len()..range.end)?.lines().next()
}

/// Converts `value` for the template, so that no string in it can become a control token.
fn protect(tokenizer: &Tokenizer, value: &Value) -> minijinja::Value {
    let protect_text = |text: &str| minijinja::Value::from(tokenizer.text(text).0);
    // Templates compare keys, roles and types with their own words, so those stay as they are.
    let protect_member = |(key, item): (&String, &Value)| {
        let item = match (key.as_str(), item) {
            ("role" | "type", Value::String(word)) if is_identifier(word) => word.as_str().into(),
            _ => protect(tokenizer, item),
        };
        if is_identifier(key) {
            (key.as_str().into(), item)
        } else {
            (protect_text(key), item)
        }
    };
    match value {
        Value::String(text) => protect_text(text),
        Value::Array(items) => items.iter().map(|item| protect(tokenizer, item)).collect(),
        Value::Object(members) => members.iter().map(protect_member).collect(),
        scalar => minijinja::Value::from_serialize(scalar),
    }
}

fn is_identifier(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn template_error(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Template, format!("template error: {cause}"))
}
