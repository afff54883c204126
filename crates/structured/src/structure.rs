use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};
use serde_json::{Map, Value, json};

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
    /// As it sees fit. The arguments of a `strict` tool follow its schema.
    #[default]
    Auto,
    /// Never.
    None,
    /// At least once, with arguments that follow the schema.
    Required,
    /// The same, for this tool, once.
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
    /// The tokens of reasoning after which the thought is closed.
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
}

impl Structure {
    /// Takes OpenAI's `response_format`, `tool_choice` and `parallel_tool_calls`, and `regex`,
    /// `choices` and `reasoning_budget`, where a record has them.
    pub fn with_settings(mut self, json: &Json) -> Result<Self> {
        let constraints = [
            json.optional("response_format", response_format)?,
            json.optional("regex", |own| {
                Ok(Some(Constraint::Regex(own.as_str()?.into())))
            })?,
            json.optional("choices", |own| {
                Ok(Some(Constraint::Choices(
                    own.each(|text| Ok(text.as_str()?.to_owned()))?,
                )))
            })?,
        ];
        if constraints.iter().flatten().flatten().count() > 1 {
            return Err(Error::input(
                "give only one of response_format, regex and choices",
            ));
        } else if constraints.iter().any(Option::is_some) {
            self.constraint = constraints.into_iter().flatten().flatten().next();
        }
        self.tool_choice = json
            .optional("tool_choice", tool_choice)?
            .unwrap_or(self.tool_choice);
        let parallel = json.optional("parallel_tool_calls", |on| on.to("true or false"))?;
        self.parallel_tool_calls = parallel.unwrap_or(self.parallel_tool_calls);
        let budget = json.optional("reasoning_budget", |own| {
            own.to("a whole number, 0 or more")
        })?;
        self.reasoning_budget = budget.or(self.reasoning_budget);
        Ok(self)
    }

    /// The fields from which [`with_settings`](Self::with_settings) makes it of the default.
    #[doc(hidden)]
    pub fn settings(&self) -> Map<String, Value> {
        let constraint = self.constraint.as_ref().map(|constraint| {
            let value = match constraint {
                Constraint::JsonObject => json!({"type": "json_object"}),
                Constraint::JsonSchema(schema) => {
                    json!({"type": "json_schema", "json_schema": {"schema": schema}})
                }
                Constraint::Regex(regex) => json!(regex),
                Constraint::Choices(choices) => json!(choices),
            };
            (constraint.field(), value)
        });
        let choice = match &self.tool_choice {
            ToolChoice::Auto => None,
            ToolChoice::None => Some(json!("none")),
            ToolChoice::Required => Some(json!("required")),
            ToolChoice::Named(name) => {
                Some(json!({"type": "function", "function": {"name": name}}))
            }
        };
        let fields = [
            constraint,
            choice.map(|choice| ("tool_choice", choice)),
            (!self.parallel_tool_calls).then(|| ("parallel_tool_calls", false.into())),
            self.reasoning_budget
                .map(|budget| ("reasoning_budget", budget.into())),
        ];
        fields
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }
}

fn response_format(json: &Json) -> Result<Option<Constraint>> {
    let schema = |json: &Json| json.required("schema", |schema| schema.to("a schema"));
    match json.required("type", Json::as_str)? {
        "text" => Ok(None),
        "json_object" => Ok(Some(Constraint::JsonObject)),
        "json_schema" => Ok(Some(Constraint::JsonSchema(
            json.required("json_schema", schema)?,
        ))),
        other => Err(unsupported(other, "text, json_object or json_schema").within("type")),
    }
}

fn tool_choice(json: &Json) -> Result<ToolChoice> {
    let kind = json
        .as_str()
        .or_else(|_| json.required("type", Json::as_str))?;
    match kind {
        "auto" => Ok(ToolChoice::Auto),
        "none" => Ok(ToolChoice::None),
        "required" => Ok(ToolChoice::Required),
        "function" => {
            let name = json
                .get("function")
                .unwrap_or(json)
                .required("name", Json::as_str)?;
            Ok(ToolChoice::Named(name.to_owned()))
        }
        other => Err(unsupported(other, "auto, none, required or a function")),
    }
}

pub(crate) fn unsupported(kind: &str, others: &str) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("{kind:?} is not implemented; use {others}"),
    )
}
