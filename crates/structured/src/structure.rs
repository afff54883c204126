//! What a caller asks of a reply's shape, and how a request spells that.

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use serde_json::{Map, Value, json};

use crate::errors::unsupported;

/// What an answer must be. It applies after any reasoning.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Constraint {
    /// Any JSON object.
    JsonObject,
    /// JSON that this schema allows, on one line, with properties in the schema's order.
    JsonSchema(Value),
    /// A text that this regular expression matches whole.
    Regex(String),
    /// One of these texts.
    Choices(Vec<String>),
}

/// Whether the model calls a chat's tools.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides. The arguments of a `strict` tool follow its schema.
    #[default]
    Auto,
    /// Never.
    None,
    /// At least once, with arguments that follow the schema.
    Required,
    /// Exactly once, and only this tool, with arguments that follow its schema.
    Named(String),
}

/// The shape of one reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Structure {
    /// What the answer must be, unless it calls tools.
    pub constraint: Option<Constraint>,
    /// Whether it calls tools.
    pub tool_choice: ToolChoice,
    /// Whether it may call several.
    pub parallel_tool_calls: bool,
    /// The tokens of reasoning after which the reasoning is closed.
    pub reasoning_budget: Option<usize>,
    /// Leaves the reasoning in the content, with its tags.
    pub inline_reasoning: bool,
}

impl Default for Structure {
    fn default() -> Self {
        Self {
            constraint: None,
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: true,
            reasoning_budget: None,
            inline_reasoning: false,
        }
    }
}

impl Constraint {
    /// The field of a request that gives it.
    pub(crate) fn field(&self) -> &'static str {
        match self {
            Self::JsonObject | Self::JsonSchema(_) => "response_format",
            Self::Regex(_) => "regex",
            Self::Choices(_) => "choices",
        }
    }

    /// The value of that field.
    fn to_json(&self) -> Value {
        match self {
            Self::JsonObject => json!({"type": "json_object"}),
            Self::JsonSchema(schema) => {
                json!({"type": "json_schema", "json_schema": {"schema": schema}})
            }
            Self::Regex(regex) => json!(regex),
            Self::Choices(choices) => json!(choices),
        }
    }
}

impl ToolChoice {
    pub(crate) fn allows(&self, tool: &str) -> bool {
        match self {
            Self::Auto | Self::Required => true,
            Self::None => false,
            Self::Named(name) => name == tool,
        }
    }

    pub(crate) fn requires_call(&self) -> bool {
        matches!(self, Self::Required | Self::Named(_))
    }

    fn from_json(json: &Json) -> Result<Self> {
        let kind = match json.as_str() {
            Ok(kind) => kind,
            Err(_) => json.required("type", Json::as_str)?,
        };
        match kind {
            "auto" => Ok(Self::Auto),
            "none" => Ok(Self::None),
            "required" | "any" => Ok(Self::Required),
            "function" => {
                let function = json.get("function").unwrap_or(json);
                let name = function.required("name", Json::as_str)?;
                Ok(Self::Named(name.to_owned()))
            }
            other => Err(unsupported(other, "auto, none, required or a function")),
        }
    }

    fn to_json(&self) -> Value {
        match self {
            Self::Auto => json!("auto"),
            Self::None => json!("none"),
            Self::Required => json!("required"),
            Self::Named(name) => json!({"type": "function", "function": {"name": name}}),
        }
    }
}

impl Structure {
    /// Takes OpenAI's `response_format`, `tool_choice` and `parallel_tool_calls`, and `regex`,
    /// `choices` and `reasoning_budget`, where a record has them.
    pub fn with_settings(mut self, json: &Json) -> Result<Self> {
        let response_format = json.optional("response_format", parse_response_format)?;
        let regex = json.optional("regex", parse_string)?;
        let choices = json.optional("choices", |choices| choices.each(parse_string))?;

        // The response format `text` is no constraint, but it removes a default one.
        if response_format.is_some() {
            self.constraint = None;
        }
        let mut constraints = Vec::new();
        constraints.extend(response_format.flatten());
        constraints.extend(regex.map(Constraint::Regex));
        constraints.extend(choices.map(Constraint::Choices));
        if constraints.len() > 1 {
            let message = "give only one of response_format, regex and choices";
            return Err(Error::input(message));
        }
        if let Some(constraint) = constraints.pop() {
            self.constraint = Some(constraint);
        }

        if let Some(choice) = json.optional("tool_choice", ToolChoice::from_json)? {
            self.tool_choice = choice;
        }
        let boolean = |value: &Json| value.to("true or false");
        if let Some(is_parallel) = json.optional("parallel_tool_calls", boolean)? {
            self.parallel_tool_calls = is_parallel;
        }
        let count = |value: &Json| value.to("a whole number, 0 or more");
        if let Some(budget) = json.optional("reasoning_budget", count)? {
            self.reasoning_budget = Some(budget);
        }
        Ok(self)
    }

    /// The inverse of [`with_settings`](Self::with_settings). Defaults are left out.
    #[doc(hidden)]
    pub fn settings(&self) -> Map<String, Value> {
        let mut fields = Map::new();
        if let Some(constraint) = &self.constraint {
            fields.insert(constraint.field().into(), constraint.to_json());
        }
        if self.tool_choice != ToolChoice::Auto {
            fields.insert("tool_choice".into(), self.tool_choice.to_json());
        }
        if !self.parallel_tool_calls {
            fields.insert("parallel_tool_calls".into(), false.into());
        }
        if let Some(budget) = self.reasoning_budget {
            fields.insert("reasoning_budget".into(), budget.into());
        }
        fields
    }
}

fn parse_string(json: &Json) -> Result<String> {
    Ok(json.as_str()?.to_owned())
}

fn parse_response_format(json: &Json) -> Result<Option<Constraint>> {
    match json.required("type", Json::as_str)? {
        "text" => Ok(None),
        "json_object" => Ok(Some(Constraint::JsonObject)),
        "json_schema" => {
            let schema = json.required("json_schema", |wrapper| {
                wrapper.required("schema", |schema| schema.to("a schema"))
            })?;
            Ok(Some(Constraint::JsonSchema(schema)))
        }
        other => Err(unsupported(other, "text, json_object or json_schema").within("type")),
    }
}
