//! A chat's tools, and reading a call of one.

use std::collections::{HashMap, HashSet};

use furcate_core::{Error, Result};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::schema::{alternatives, has_only, type_of, types};
use crate::structure::unsupported;

pub(crate) const PARAMETER_END: &str = "\n</parameter>\n";

#[derive(Clone)]
pub(crate) struct Tool {
    pub name: String,
    pub parameters: Value,
    pub is_strict: bool,
}

/// How a template asks for a call to be written between its tags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallFormat {
    /// `{"name": …, "arguments": …}`.
    Json,
    /// `<function=…>` with a `<parameter=…>` for each argument, as Qwen3-Coder and Qwen3.5 do.
    Tagged,
}

/// How a tagged parameter's value is written.
pub(crate) enum Spelling {
    /// Any text.
    Bare,
    /// One of these, strings without their quotes.
    Listed(Vec<Value>),
    /// Also a string with a format, a pattern or bounds, which only JSON's grammar can enforce.
    Json,
}

impl Tool {
    /// Reads tools as OpenAI's API has them, or without the `function` around each.
    pub fn all(tools: &[Value]) -> Result<Vec<Self>> {
        let mut names = HashSet::new();
        let read = tools.iter().enumerate().map(|(index, tool)| {
            let function = tool.get("function").unwrap_or(tool);
            let name = match (
                tool["type"].as_str().unwrap_or("function"),
                function["name"].as_str(),
            ) {
                ("function", Some(name)) if names.insert(name) => Ok(name.to_owned()),
                ("function", Some(name)) => {
                    Err(Error::input(format!("two tools are named {name:?}")))
                }
                ("function", None) => Err(Error::input("a tool needs a name")),
                (other, _) => Err(unsupported(other, "the type function")),
            };
            let mut parameters = match &function["parameters"] {
                Value::Object(schema) if !schema.is_empty() => schema.clone(),
                _ => Map::from_iter([("additionalProperties".into(), false.into())]),
            };
            parameters.entry("type").or_insert("object".into());
            let name = name.map_err(|error| error.within(index).within("tools"))?;
            Ok(Self {
                name,
                parameters: parameters.into(),
                is_strict: function["strict"] == true,
            })
        });
        read.collect()
    }

    pub fn spelling(&self, parameter: &str) -> Spelling {
        let all = alternatives(&self.parameters["properties"][parameter], &self.parameters);
        let is_text = |own: &&Value| {
            let types = types(own);
            has_only(own, &["type"])
                && !types.is_empty()
                && types.iter().all(|own| ["string", "null"].contains(own))
        };
        let listed = all
            .iter()
            .map(|own| match (own["enum"].as_array(), own.get("const")) {
                (Some(values), None) if has_only(own, &["type", "enum"]) => Some(values.clone()),
                (None, Some(value)) if has_only(own, &["type", "const"]) => {
                    Some(vec![value.clone()])
                }
                _ => (own["type"] == "null").then(|| vec![Value::Null]),
            });
        match listed.collect::<Option<Vec<_>>>() {
            Some(values) => Spelling::Listed(values.concat()),
            None if all.iter().all(is_text) => Spelling::Bare,
            None => Spelling::Json,
        }
    }

    /// A tagged parameter's text as the type that its schema asks for.
    fn typed(&self, parameter: &str, text: &str) -> Value {
        let all = alternatives(&self.parameters["properties"][parameter], &self.parameters);
        let wanted = Vec::from_iter(all.iter().flat_map(|own| types(own)));
        let parsed = match text.trim() {
            // Qwen3-Coder's template prints these as Python does.
            "True" => Some(json!(true)),
            "False" => Some(json!(false)),
            "None" => Some(Value::Null),
            trimmed => serde_json::from_str(trimmed).ok(),
        };
        let fits = |value: &Value| match (self.spelling(parameter), type_of(value)) {
            (Spelling::Listed(values), _) => !value.is_string() && !values.contains(&text.into()),
            (Spelling::Json, "string") => true,
            (_, "string") => false,
            (_, "number") if wanted.contains(&"integer") => true,
            (_, found) => wanted.contains(&found) || !wanted.contains(&"string"),
        };
        parsed.filter(fits).unwrap_or_else(|| text.into())
    }
}

/// The tool's name and the arguments in the text between a call's tags, in either format.
pub(crate) fn parse_call(text: &str, tools: &[Tool]) -> Option<(String, String)> {
    let find = |name: &str| tools.iter().find(|tool| tool.name == name);
    let Some(tagged) = text.trim().strip_prefix("<function=") else {
        let call: HashMap<String, Box<RawValue>> = serde_json::from_str(text).ok()?;
        let tool = find(&serde_json::from_str::<String>(call.get("name")?.get()).ok()?)?;
        // The model's own spelling keeps every digit of a number.
        let arguments = call
            .get("arguments")
            .or(call.get("parameters"))
            .map_or("{}", |own| own.get());
        let arguments = serde_json::from_str(arguments).unwrap_or_else(|_| arguments.to_owned());
        serde_json::from_str::<Map<String, Value>>(&arguments).ok()?;
        return Some((tool.name.clone(), arguments));
    };
    let (name, mut rest) = tagged.split_once('>')?;
    let (tool, mut arguments) = (find(name)?, Map::new());
    while let Some(parameter) = rest.trim_start().strip_prefix("<parameter=") {
        let (name, value) = parameter.split_once('>')?;
        let value = match value
            .strip_prefix('\n')
            .and_then(|own| own.split_once(PARAMETER_END))
        {
            Some(own) => own,
            None => value
                .split_once("</parameter>")
                .map(|(value, rest)| (value.trim_matches('\n'), rest))?,
        };
        arguments.insert(name.to_owned(), tool.typed(name, value.0));
        rest = value.1;
    }
    (rest.trim() == "</function>")
        .then(|| (tool.name.clone(), Value::Object(arguments).to_string()))
}
