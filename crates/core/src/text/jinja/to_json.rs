//! transformers' `tojson` filter. Unlike minijinja's, it is Python's `json.dumps`, and escapes no
//! HTML.

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind};
use serde_json::Value;

use super::repr::python_float;

/// Keeps a template from filling the memory with spaces.
const MAX_INDENT: usize = 64;

struct Style<'a> {
    item_separator: &'a str,
    key_separator: &'a str,
    /// Without an indent, everything is on one line.
    indent: Option<usize>,
}

pub(super) fn to_json(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let invalid = |message: String| Error::new(ErrorKind::InvalidOperation, message);
    let indent: Option<usize> = options.get("indent")?;
    let separators: Option<Vec<String>> = options.get("separators")?;
    let mut json = serde_json::to_value(value).map_err(|error| invalid(error.to_string()))?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        json.sort_all_objects();
    }
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        let message = "tojson(ensure_ascii=true) is not implemented";
        return Err(invalid(message.to_owned()));
    }
    options.assert_all_used()?;

    let mut style = Style {
        item_separator: if indent.is_some() { "," } else { ", " },
        key_separator: ": ",
        indent: indent.map(|width| width.min(MAX_INDENT)),
    };
    if let Some([item_separator, key_separator]) = separators.as_deref() {
        style.item_separator = item_separator;
        style.key_separator = key_separator;
    }
    Ok(style.dumps(&json, 0))
}

impl Style<'_> {
    fn dumps(&self, json: &Value, depth: usize) -> String {
        match json {
            Value::Array(items) if !items.is_empty() => {
                let items = items.iter().map(|item| self.dumps(item, depth + 1));
                format!("[{}]", self.lay_out(items.collect(), depth))
            }
            Value::Object(members) if !members.is_empty() => {
                let members = members.iter().map(|(key, item)| {
                    let key = Value::from(key.as_str());
                    format!("{key}{}{}", self.key_separator, self.dumps(item, depth + 1))
                });
                format!("{{{}}}", self.lay_out(members.collect(), depth))
            }
            Value::Number(number) if number.is_f64() => {
                python_float(number.as_f64().unwrap_or_default())
            }
            scalar => scalar.to_string(),
        }
    }

    /// Everything between the brackets of an array or an object at `depth`.
    fn lay_out(&self, items: Vec<String>, depth: usize) -> String {
        let before_item = self.new_line(depth + 1);
        let items = items.join(&format!("{}{before_item}", self.item_separator));
        format!("{before_item}{items}{}", self.new_line(depth))
    }

    fn new_line(&self, depth: usize) -> String {
        match self.indent {
            Some(width) => format!("\n{}", " ".repeat(width * depth)),
            None => String::new(),
        }
    }
}
