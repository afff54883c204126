//! Constraints and tool calls as grammars, in llguidance's Lark syntax.

use furcate_core::{Error, Result, Token};
use serde_json::{Value, json};

use crate::Constraint;
use crate::compiler::check_size;
use crate::cost::Cost;
use crate::schema::{self, other_keyword};
use crate::structure::unsupported;
use crate::tools::{CallFormat, PARAMETER_END, Spelling, Tool};

pub(crate) fn of_constraint(constraint: &Constraint) -> Result<String> {
    let mut cost = Cost::default();
    let start = match constraint {
        Constraint::JsonObject => schema::rule(&json!({"type": "object"}), &mut cost)?,
        Constraint::JsonSchema(schema) => schema::rule(schema, &mut cost)?,
        Constraint::Regex(regex) => {
            check_size(regex.len())?;
            cost.add_regex(regex)?;
            format!("/{}/", llguidance::regex_to_lark(regex, ""))
        }
        Constraint::Choices(choices) if choices.is_empty() => {
            return Err(Error::input("give at least one choice"));
        }
        // As one lexeme, no choice can hide a longer one that it begins.
        Constraint::Choices(choices) => {
            format!(
                "CHOICE\nCHOICE: {}",
                any_of(choices.iter().map(|own| literal(own)))
            )
        }
    };
    Ok(format!("start: {start}\n"))
}

/// As one lexeme, so that a quote within the text does not end it.
pub(crate) fn of_value(pattern: Option<&str>, text: &str) -> String {
    let (quote, found) = match pattern {
        Some(pattern) => ("", format!("/{}/", llguidance::regex_to_lark(pattern, ""))),
        None => (
            r#""\"""#,
            format!("%regex {}", json!({"substring_chars": text})),
        ),
    };
    format!(
        "start: VALUE\nVALUE: \" \" (\"null\" | {quote} FOUND {quote}) \"}}\"\nFOUND: {found}\n"
    )
}

/// What follows a call's opening tag, up to `close`. Each tool says whether its schema binds.
pub(crate) fn of_call(tools: &[(&Tool, bool)], format: CallFormat, close: Token) -> Result<String> {
    let mut rules = Rules::default();
    let calls = tools.iter().map(|&(tool, binds)| {
        let call = match format {
            CallFormat::Json => {
                let free = json!({"type": "object"});
                let arguments = rules.add_schema(if binds { &tool.parameters } else { &free })?;
                let start = literal(&format!(
                    "\n{{\"name\": {}, \"arguments\": ",
                    literal(&tool.name)
                ));
                format!("{start} {arguments} {}", literal("}\n"))
            }
            CallFormat::Tagged => {
                let start = literal(&format!("\n<function={}>\n", tool.name));
                format!(
                    "{start} {} {}",
                    rules.parameters(tool, binds)?,
                    literal("</function>\n")
                )
            }
        };
        Ok(call)
    });
    let calls = calls.collect::<Result<Vec<_>>>()?;
    Ok(format!(
        "start: ({}) <[{close}]>\n{}",
        any_of(calls),
        rules.lines.concat()
    ))
}

#[derive(Default)]
struct Rules {
    lines: Vec<String>,
    bytes: usize,
    cost: Cost,
}

impl Rules {
    fn add(&mut self, options: &str, body: String) -> String {
        let name = format!("rule{}", self.lines.len());
        self.lines.push(format!("{name}{options}: {body}\n"));
        name
    }

    /// Each parameter repeats its tool's definitions, so the size is checked as it grows.
    fn add_schema(&mut self, schema: &Value) -> Result<String> {
        let rule = schema::rule(schema, &mut self.cost)?;
        self.bytes += rule.len();
        check_size(self.bytes)?;
        Ok(self.add("", rule))
    }

    fn parameters(&mut self, tool: &Tool, binds: bool) -> Result<String> {
        const KNOWN: [&str; 6] = [
            "type",
            "properties",
            "required",
            "additionalProperties",
            "$defs",
            "definitions",
        ];
        let (root, end) = (&tool.parameters, literal(PARAMETER_END));
        if let Some(keyword) = other_keyword(root, &KNOWN).filter(|_| binds) {
            return Err(unsupported(
                keyword,
                "only properties at the top of a tool's parameters",
            ));
        }
        let required = Vec::from_iter(
            root["required"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str),
        );
        let listed = root["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, _)| &name[..]);
        let unlisted = required
            .iter()
            .copied()
            .filter(|name| root["properties"].get(name).is_none());
        let parameters = listed.chain(unlisted).map(|name| {
            let value = match tool.spelling(name) {
                Spelling::Listed(values) if binds => {
                    let text =
                        |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
                    format!(
                        "({})",
                        any_of(
                            values
                                .iter()
                                .map(|value| literal(&(text(value) + PARAMETER_END)))
                        )
                    )
                }
                Spelling::Json if binds => {
                    let mut own =
                        json!({"allOf": [root["properties"].get(name).unwrap_or(&json!({}))]});
                    for key in ["$defs", "definitions"]
                        .into_iter()
                        .filter(|key| root.get(key).is_some())
                    {
                        own[key] = root[key].clone();
                    }
                    format!("{} {end}", self.add_schema(&own)?)
                }
                _ => self.add("[lazy]", format!("/(?s:.*)/ {end}")),
            };
            let optional = if binds && required.contains(&name) {
                ""
            } else {
                "?"
            };
            Ok(format!(
                "({} {value}){optional}",
                literal(&format!("<parameter={name}>\n"))
            ))
        });
        Ok(parameters.collect::<Result<Vec<_>>>()?.join(" "))
    }
}

fn literal(text: &str) -> String {
    Value::from(text).to_string()
}

fn any_of(alternatives: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(alternatives).join(" | ")
}
