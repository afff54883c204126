//! The tools of a chat, and what their schemas say about each parameter.

use std::collections::HashSet;

use furcate_core::{Error, Result};
use serde_json::{Map, Value, json};

use super::values::ValueType;
use crate::errors::unsupported;
use crate::schema::SchemaCheck;
use crate::schema::parts::{alternatives, closure};

pub(crate) struct Tool {
    pub name: String,
    /// The JSON schema of its arguments.
    pub parameters: Value,
    /// It has one if its arguments must follow that schema.
    pub check: Option<SchemaCheck>,
}

/// How a chat template asks for a call to be written between its tags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallFormat {
    /// `{"name": …, "arguments": …}`.
    Json,
    /// `<function=…>` with a `<parameter=…>` for each argument, as Qwen3-Coder and Qwen3.5 do.
    Tagged,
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
        let mut tool = Self {
            name: name.to_owned(),
            parameters: parameters.into(),
            check: None,
        };
        if function["strict"] == true {
            tool.make_strict();
        }
        Ok(tool)
    }

    pub fn make_strict(&mut self) {
        self.check = Some(SchemaCheck::new(self.parameters.clone()));
    }

    pub fn enforces_schema(&self) -> bool {
        self.check.is_some()
    }

    /// Whether the schema has this parameter, or takes any because it lists none.
    pub(super) fn describes(&self, parameter: &str) -> bool {
        let lists_none = |object: &&Value| object.get("properties").is_none();
        !self.listed_schemas(parameter).is_empty() || self.objects().iter().all(lists_none)
    }

    pub(super) fn value_type(&self, parameter: &str) -> ValueType<'_> {
        let schemas = self.schemas_of(parameter);
        let take_apart = |schema| alternatives(schema, &self.parameters);
        ValueType {
            alternatives: schemas.into_iter().flat_map(take_apart).collect(),
        }
    }

    /// The schema of one parameter, with the tool's definitions that it may refer to.
    pub(super) fn standalone_schema(&self, parameter: &str) -> Value {
        let mut schema = json!({"allOf": self.schemas_of(parameter)});
        for keyword in ["$defs", "definitions", "$schema"] {
            if let Some(value) = self.parameters.get(keyword) {
                schema[keyword] = value.clone();
            }
        }
        // zod refers to a type where it first stands, which may be in another parameter.
        if schema.to_string().contains("\"#/properties/") {
            schema["x-tool"] = json!({"properties": self.parameters["properties"]});
            let moved = schema
                .to_string()
                .replace("\"#/properties/", "\"#/x-tool/properties/");
            schema = serde_json::from_str(&moved).unwrap_or(schema);
        }
        schema
    }

    fn schemas_of(&self, parameter: &str) -> Vec<&Value> {
        let mut schemas = self.listed_schemas(parameter);
        if schemas.is_empty() {
            schemas.extend(self.parameters.get("additionalProperties"));
        }
        schemas
    }

    fn listed_schemas(&self, parameter: &str) -> Vec<&Value> {
        let objects = self.objects().into_iter();
        objects
            .filter_map(|object| object["properties"].get(parameter))
            .collect()
    }

    /// The schemas that describe the object of all arguments.
    fn objects(&self) -> Vec<&Value> {
        closure(&self.parameters, &self.parameters, |_| true)
    }
}

pub(super) fn find_tool<'t>(tools: &'t [Tool], name: &str) -> Option<&'t Tool> {
    tools.iter().find(|tool| tool.name == name)
}

/// The text as a string of JSON.
pub(super) fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}
