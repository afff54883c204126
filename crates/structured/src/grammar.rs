//! Writes constraints and tool calls as grammars, in llguidance's Lark syntax.

use furcate_core::{Error, Result, Token};
use serde_json::{Value, json};

use crate::compiler::check_grammar_size;
use crate::complexity::Complexity;
use crate::errors::unsupported;
use crate::schema;
use crate::schema_parts::{elements, members};
use crate::structure::Constraint;
use crate::tools::{CallFormat, PARAMETER_END, Tool, ValueSyntax};

/// A tagged call writes each parameter separately, so its grammar can enforce only these keywords
/// at the top of a tool's schema.
const TAGGED_KEYWORDS: [&str; 6] = [
    "type",
    "properties",
    "required",
    "additionalProperties",
    "$defs",
    "definitions",
];

/// A tool that the model may call.
#[derive(Clone, Copy)]
pub(crate) struct CallableTool<'a> {
    pub tool: &'a Tool,
    /// Whether the arguments must follow the tool's schema.
    pub enforces_schema: bool,
}

pub(crate) fn for_constraint(constraint: &Constraint) -> Result<String> {
    let mut complexity = Complexity::default();
    let start = match constraint {
        Constraint::JsonObject => schema::to_rule(&json!({"type": "object"}), &mut complexity)?,
        Constraint::JsonSchema(schema) => schema::to_rule(schema, &mut complexity)?,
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
    Ok(format!("start: {start}\n"))
}

/// The grammar of [`Guides::for_value`](crate::Guides::for_value). The value is one lexeme, so
/// that a quote within the text does not end it.
pub(crate) fn for_value(pattern: Option<&str>, text: &str) -> String {
    let quote = if pattern.is_some() { "" } else { r#""\"""# };
    let found = match pattern {
        Some(pattern) => regex_literal(pattern),
        None => format!("%regex {}", json!({"substring_chars": text})),
    };
    format!(
        "start: VALUE\nVALUE: \" \" (\"null\" | {quote} FOUND {quote}) \"}}\"\nFOUND: {found}\n"
    )
}

/// The grammar of what follows a call's opening tag, up to and including `closing_tag`.
pub(crate) fn for_call(
    tools: &[CallableTool],
    format: CallFormat,
    closing_tag: Token,
) -> Result<String> {
    let mut builder = CallGrammar::default();
    let mut calls = Vec::new();
    for &tool in tools {
        calls.push(match format {
            CallFormat::Json => builder.json_call(tool)?,
            CallFormat::Tagged => builder.tagged_call(tool)?,
        });
    }
    let calls = any_of(&calls);
    let rules = builder.rules.concat();
    Ok(format!("start: ({calls}) <[{closing_tag}]>\n{rules}"))
}

/// Collects the named rules that the calls refer to.
#[derive(Default)]
struct CallGrammar {
    rules: Vec<String>,
    schema_bytes: usize,
    complexity: Complexity,
}

impl CallGrammar {
    /// Adds a rule, and returns its name.
    fn add_rule(&mut self, attributes: &str, body: &str) -> String {
        let name = format!("rule{}", self.rules.len());
        self.rules.push(format!("{name}{attributes}: {body}\n"));
        name
    }

    /// Each parameter repeats its tool's definitions, so the size is checked as it grows.
    fn add_schema(&mut self, schema: &Value) -> Result<String> {
        let rule = schema::to_rule(schema, &mut self.complexity)?;
        self.schema_bytes += rule.len();
        check_grammar_size(self.schema_bytes)?;
        Ok(self.add_rule("", &rule))
    }

    fn json_call(&mut self, callable: CallableTool) -> Result<String> {
        let arguments = if callable.enforces_schema {
            self.add_schema(&callable.tool.parameters)?
        } else {
            self.add_schema(&json!({"type": "object"}))?
        };
        let name = literal(&callable.tool.name);
        let start = literal(&format!("\n{{\"name\": {name}, \"arguments\": "));
        let end = literal("}\n");
        Ok(format!("{start} {arguments} {end}"))
    }

    fn tagged_call(&mut self, callable: CallableTool) -> Result<String> {
        let schema = &callable.tool.parameters;
        if callable.enforces_schema
            && let Some(keyword) = schema::other_keyword(schema, &TAGGED_KEYWORDS)
        {
            let alternative = "only properties at the top of a tool's parameters";
            return Err(unsupported(keyword, alternative));
        }
        let required: Vec<&str> = elements(&schema["required"])
            .filter_map(Value::as_str)
            .collect();
        let described = members(&schema["properties"]).map(|(name, _)| name.as_str());
        let only_required = required
            .iter()
            .copied()
            .filter(|name| schema["properties"].get(name).is_none());

        let mut parameters = Vec::new();
        for name in described.chain(only_required) {
            let tag = literal(&format!("<parameter={name}>\n"));
            let value = self.tagged_value(callable, name)?;
            let is_required = callable.enforces_schema && required.contains(&name);
            let quantifier = if is_required { "" } else { "?" };
            parameters.push(format!("({tag} {value}){quantifier}"));
        }
        let start = literal(&format!("\n<function={}>\n", callable.tool.name));
        let end = literal("</function>\n");
        Ok(format!("{start} {} {end}", parameters.join(" ")))
    }

    /// The value of one parameter, with its closing tag.
    fn tagged_value(&mut self, callable: CallableTool, parameter: &str) -> Result<String> {
        let end = literal(PARAMETER_END);
        match callable.tool.value_syntax(parameter) {
            ValueSyntax::OneOf(values) if callable.enforces_schema => {
                let mut literals = Vec::new();
                for value in &values {
                    literals.push(match value.as_str() {
                        Some(text) => literal(&format!("{text}{PARAMETER_END}")),
                        None => literal(&format!("{value}{PARAMETER_END}")),
                    });
                }
                Ok(format!("({})", any_of(&literals)))
            }
            ValueSyntax::Json if callable.enforces_schema => {
                let schema = parameter_schema(&callable.tool.parameters, parameter);
                Ok(format!("{} {end}", self.add_schema(&schema)?))
            }
            _ => Ok(self.add_rule("[lazy]", &format!("/(?s:.*)/ {end}"))),
        }
    }
}

/// The schema of one parameter, with the tool's definitions that it may refer to.
fn parameter_schema(tool_schema: &Value, parameter: &str) -> Value {
    let anything = json!({});
    let property = tool_schema["properties"].get(parameter);
    let mut schema = json!({"allOf": [property.unwrap_or(&anything)]});
    for keyword in ["$defs", "definitions"] {
        if let Some(definitions) = tool_schema.get(keyword) {
            schema[keyword] = definitions.clone();
        }
    }
    schema
}

/// Lark quotes a string as JSON does.
fn literal(text: &str) -> String {
    Value::from(text).to_string()
}

fn regex_literal(regex: &str) -> String {
    format!("/{}/", llguidance::regex_to_lark(regex, ""))
}

fn any_of(alternatives: &[String]) -> String {
    alternatives.join(" | ")
}
