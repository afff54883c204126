use minijinja::value::Kwargs;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;

use super::{Prompt, Tokenizer};
use crate::json::Json;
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
        Self::with_settings(name, source, |environment| {
            environment.set_undefined_behavior(UndefinedBehavior::Strict);
            environment.set_keep_trailing_newline(true);
        })
    }

    /// Compiles `source` in the environment that transformers renders chat templates in.
    pub(super) fn with_settings(
        name: &str,
        source: &str,
        adjust: impl FnOnce(&mut Environment<'static>),
    ) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_auto_escape_callback(|_| minijinja::AutoEscape::None);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", to_json);
        environment.add_function("raise_exception", |message: String| -> Result<(), _> {
            Err(invalid(message))
        });
        adjust(&mut environment);
        // Jinja reads every kind of line end as a line feed.
        let source = Prompt::markup(&source.replace("\r\n", "\n")).0;
        environment.add_template_owned(name.to_owned(), source).map_err(failed)?;
        Ok(Self { environment, name: name.to_owned() })
    }

    /// Renders the template. Every string in `variables` stays text.
    pub fn render(&self, tokenizer: &Tokenizer, variables: &Value) -> Result<Prompt> {
        let template = self.environment.get_template(&self.name).map_err(failed)?;
        template.render(as_text(tokenizer, variables)).map(Prompt).map_err(failed)
    }
}

fn as_text(tokenizer: &Tokenizer, value: &Value) -> minijinja::Value {
    let text = |text: &str| minijinja::Value::from(tokenizer.text(text).0);
    match value {
        Value::String(string) => text(string),
        Value::Array(items) => items.iter().map(|item| as_text(tokenizer, item)).collect(),
        Value::Object(entries) => {
            entries.iter().map(|(key, item)| (text(key), as_text(tokenizer, item))).collect()
        }
        scalar => minijinja::Value::from_serialize(scalar),
    }
}

/// Unlike minijinja's own filter, transformers' spaces as Python does and escapes no HTML.
fn to_json(value: &minijinja::Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let indent: Option<usize> = options.get("indent")?;
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(invalid("tojson(ensure_ascii=true) is not implemented"));
    }
    options.assert_all_used()?;
    let Some(indent) = indent else {
        let compact = serde_json::to_string(value).map_err(invalid)?;
        return Ok(Json::parse(&compact).map_err(invalid)?.to_string());
    };
    let (indent, mut bytes) = (vec![b' '; indent.min(64)], Vec::new());
    let formatter = serde_json::ser::PrettyFormatter::with_indent(&indent);
    let mut serializer = serde_json::Serializer::with_formatter(&mut bytes, formatter);
    serde::Serialize::serialize(value, &mut serializer).map_err(invalid)?;
    String::from_utf8(bytes).map_err(invalid)
}

fn invalid(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, cause.to_string())
}

fn failed(error: minijinja::Error) -> Error {
    Error::new(ErrorKind::Template, format!("template error: {error}"))
}
