//! Reads a chat's tools, and the calls that a model makes of them.

use std::collections::{HashMap, HashSet};

use furcate_core::{Error, Result};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::errors::unsupported;
use crate::schema::{alternatives, has_only};
use crate::schema_parts::{type_of, types};

pub(crate) const PARAMETER_END: &str = "\n</parameter>\n";

#[derive(Clone)]
pub(crate) struct Tool {
    pub name: String,
    /// The JSON schema of its arguments.
    pub parameters: Value,
    pub is_strict: bool,
}

/// How a chat template asks for a call to be written between its tags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallFormat {
    /// `{"name": …, "arguments": …}`.
    Json,
    /// `<function=…>` with a `<parameter=…>` for each argument, as Qwen3-Coder and Qwen3.5 do.
    Tagged,
}

/// How the value of a parameter is written in a tagged call.
pub(crate) enum ValueSyntax {
    /// Any text, without quotes.
    Text,
    /// One of these values. Strings have no quotes.
    OneOf(Vec<Value>),
    /// JSON. This includes strings with a format, a pattern or bounds, which only JSON's grammar
    /// can enforce.
    Json,
}

/// A call that the model made.
pub(crate) struct ParsedCall {
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

/// Reads tools as OpenAI's API has them, or without the `function` around each.
pub(crate) fn parse_tools(definitions: &[Value]) -> Result<Vec<Tool>> {
    let mut tools = Vec::new();
    let mut names = HashSet::new();
    for (index, definition) in definitions.iter().enumerate() {
        let locate = |error: Error| error.within(index).within("tools");
        let tool = Tool::parse(definition).map_err(locate)?;
        if !names.insert(tool.name.clone()) {
            let message = format!("two tools are named {:?}", tool.name);
            return Err(locate(Error::input(message)));
        }
        tools.push(tool);
    }
    Ok(tools)
}

impl Tool {
    fn parse(definition: &Value) -> Result<Self> {
        let kind = definition["type"].as_str().unwrap_or("function");
        if kind != "function" {
            return Err(unsupported(kind, "the type function"));
        }
        let function = definition.get("function").unwrap_or(definition);
        let Some(name) = function["name"].as_str() else {
            return Err(Error::input("a tool needs a name"));
        };
        let mut parameters = match &function["parameters"] {
            Value::Object(schema) if !schema.is_empty() => schema.clone(),
            _ => Map::from_iter([("additionalProperties".into(), false.into())]),
        };
        parameters.entry("type").or_insert("object".into());
        Ok(Self {
            name: name.to_owned(),
            parameters: parameters.into(),
            is_strict: function["strict"] == true,
        })
    }

    pub fn value_syntax(&self, parameter: &str) -> ValueSyntax {
        let schemas = self.alternatives(parameter);
        let listed: Option<Vec<Vec<Value>>> = schemas.iter().copied().map(listed_values).collect();
        match listed {
            Some(values) => ValueSyntax::OneOf(values.concat()),
            None if schemas.into_iter().all(is_plain_text) => ValueSyntax::Text,
            None => ValueSyntax::Json,
        }
    }

    fn alternatives(&self, parameter: &str) -> Vec<&Value> {
        alternatives(&self.parameters["properties"][parameter], &self.parameters)
    }

    /// Converts the text of a tagged parameter to the type that its schema asks for.
    fn parse_value(&self, parameter: &str, text: &str) -> Value {
        let parsed = match text.trim() {
            // Qwen3-Coder's template prints these as Python does.
            "True" => Some(json!(true)),
            "False" => Some(json!(false)),
            "None" => Some(Value::Null),
            trimmed => serde_json::from_str(trimmed).ok(),
        };
        match parsed {
            Some(value) if self.prefers_json(parameter, &value, text) => value,
            _ => text.into(),
        }
    }

    /// Whether `text`, which also parses as `value`, means that value and not a string.
    fn prefers_json(&self, parameter: &str, value: &Value, text: &str) -> bool {
        let schemas = self.alternatives(parameter);
        let allowed_types: Vec<&str> = schemas.into_iter().flat_map(types).collect();
        match (self.value_syntax(parameter), type_of(value)) {
            (ValueSyntax::OneOf(values), _) => !value.is_string() && !values.contains(&text.into()),
            (ValueSyntax::Json, "string") => true,
            (_, "string") => false,
            (_, "number") if allowed_types.contains(&"integer") => true,
            (_, found) => allowed_types.contains(&found) || !allowed_types.contains(&"string"),
        }
    }
}

/// The values that a schema allows, if it only lists them.
fn listed_values(schema: &Value) -> Option<Vec<Value>> {
    match (schema["enum"].as_array(), schema.get("const")) {
        (Some(values), None) if has_only(schema, &["type", "enum"]) => Some(values.clone()),
        (None, Some(value)) if has_only(schema, &["type", "const"]) => Some(vec![value.clone()]),
        _ if schema["type"] == "null" => Some(vec![Value::Null]),
        _ => None,
    }
}

/// Whether a schema asks for a string or null, and for nothing more.
fn is_plain_text(schema: &Value) -> bool {
    let types = types(schema);
    has_only(schema, &["type"])
        && !types.is_empty()
        && types.iter().all(|&name| name == "string" || name == "null")
}

/// Reads the text between a call's tags, in either format.
pub(crate) fn parse_call(text: &str, tools: &[Tool]) -> Option<ParsedCall> {
    match text.trim().strip_prefix("<function=") {
        Some(tagged) => parse_tagged_call(tagged, tools),
        None => parse_json_call(text, tools),
    }
}

fn parse_json_call(text: &str, tools: &[Tool]) -> Option<ParsedCall> {
    // Raw values keep the model's own spelling, and so every digit of a number.
    let call: HashMap<String, Box<RawValue>> = serde_json::from_str(text).ok()?;
    let name: String = serde_json::from_str(call.get("name")?.get()).ok()?;
    if !tools.iter().any(|tool| tool.name == name) {
        return None;
    }
    let raw = call.get("arguments").or(call.get("parameters"));
    let raw = raw.map_or("{}", |raw| raw.get());
    // Some models write the arguments as a string that holds JSON.
    let arguments = serde_json::from_str::<String>(raw).unwrap_or_else(|_| raw.to_owned());
    let is_object = serde_json::from_str::<Map<String, Value>>(&arguments).is_ok();
    is_object.then_some(ParsedCall { name, arguments })
}

/// `text` is what follows `<function=`.
fn parse_tagged_call(text: &str, tools: &[Tool]) -> Option<ParsedCall> {
    let (name, mut rest) = text.split_once('>')?;
    let tool = tools.iter().find(|tool| tool.name == name)?;
    let mut arguments = Map::new();
    while let Some(tagged) = rest.trim_start().strip_prefix("<parameter=") {
        let (parameter, after_tag) = tagged.split_once('>')?;
        let (value, after_value) = split_parameter_value(after_tag)?;
        arguments.insert(parameter.to_owned(), tool.parse_value(parameter, value));
        rest = after_value;
    }
    if rest.trim() != "</function>" {
        return None;
    }
    Some(ParsedCall {
        name: tool.name.clone(),
        arguments: Value::Object(arguments).to_string(),
    })
}

/// Splits a text into a parameter's value and what follows its closing tag. The tag is expected on
/// a line of its own, so that the value may contain it.
fn split_parameter_value(text: &str) -> Option<(&str, &str)> {
    if let Some(on_next_line) = text.strip_prefix('\n')
        && let Some(parts) = on_next_line.split_once(PARAMETER_END)
    {
        return Some(parts);
    }
    let (value, rest) = text.split_once("</parameter>")?;
    Some((value.trim_matches('\n'), rest))
}
