//! Writes the grammar of a call, in llguidance's Lark syntax.

use furcate_core::{Result, Token};
use serde_json::{Value, json};

use super::markers::{FUNCTION_END, FUNCTION_START, PARAMETER_END, PARAMETER_START};
use super::tools::{CallFormat, Tool};
use super::values::ValueType;
use crate::compiler::check_grammar_size;
use crate::grammar::{any_of, literal, regex_literal};
use crate::schema::complexity::Complexity;
use crate::schema::parts::{elements, has_only, listed_values, members, resolve, types};
use crate::schema::{self, formats, patterns};

const ANY_TEXT: &str = "/(?s:.*)/";
/// A rule's parameter has this many bits, one for each argument that has been written. Further
/// arguments are not tracked, and the check of the finished call covers them.
const TRACKED_PARAMETERS: usize = 64;
/// A larger `maxLength` is left to that check too.
const MAX_ENFORCED_LENGTH: u64 = 4096;
/// The grammar of a tagged call enforces only these keywords at the top of a tool's schema.
const TOP_KEYWORDS: [&str; 6] = [
    "type",
    "properties",
    "required",
    "additionalProperties",
    "$defs",
    "definitions",
];

/// The grammar of what follows a call's opening tag, up to and including `closing_tag`.
pub(crate) fn for_call(tools: &[Tool], format: CallFormat, closing_tag: Token) -> Result<String> {
    let mut builder = CallGrammar::default();
    let mut calls = Vec::new();
    for tool in tools {
        builder.needs_check = false;
        calls.push(match format {
            CallFormat::Json => builder.json_call(tool)?,
            CallFormat::Tagged => builder.tagged_call(tool)?,
        });
        if let Some(check) = &tool.check
            && builder.needs_check
        {
            check.prepare()?;
        }
    }
    let calls = any_of(&calls);
    Ok(format!(
        "start: ({calls}) <[{closing_tag}]>\n{}",
        builder.rules
    ))
}

/// Collects the named rules that the calls refer to.
#[derive(Default)]
struct CallGrammar {
    rules: String,
    name_count: usize,
    complexity: Complexity,
    /// Whether the rules of the current tool allow more than its schema.
    needs_check: bool,
}

/// One parameter of a tagged call.
struct Parameter {
    tag: String,
    /// Its bit among those of the arguments that have been written.
    bit: Option<usize>,
    /// `None` stands for any text.
    value: Option<String>,
}

impl CallGrammar {
    fn new_name(&mut self) -> String {
        self.name_count += 1;
        format!("rule{}", self.name_count)
    }

    /// Each parameter repeats its tool's definitions, so the size is checked as it grows.
    fn define(&mut self, head: &str, body: &str) -> Result<()> {
        self.rules += &format!("{head}: {body}\n");
        check_grammar_size(self.rules.len())
    }

    /// Adds a rule, and returns its name.
    fn add_rule(&mut self, attributes: &str, body: &str) -> Result<String> {
        let name = self.new_name();
        self.define(&format!("{name}{attributes}"), body)?;
        Ok(name)
    }

    fn add_schema(&mut self, schema: &Value) -> Result<String> {
        let rule = schema::to_rule(schema, &mut self.complexity)?;
        self.needs_check |= rule.is_relaxed;
        self.add_rule("", &rule.rule)
    }

    fn json_call(&mut self, tool: &Tool) -> Result<String> {
        let arguments = if tool.enforces_schema() {
            self.add_schema(&tool.parameters)?
        } else {
            self.add_schema(&json!({"type": "object"}))?
        };
        let name = literal(&tool.name);
        let start = literal(&format!("\n{{\"name\": {name}, \"arguments\": "));
        let end = literal("}\n");
        Ok(format!("{start} {arguments} {end}"))
    }

    fn tagged_call(&mut self, tool: &Tool) -> Result<String> {
        let start = literal(&format!("\n{FUNCTION_START}{}>\n", tool.name));
        let root = &tool.parameters;
        let reference = root["$ref"].as_str();
        let schema = reference
            .and_then(|reference| resolve(root, reference))
            .unwrap_or(root);
        let lists_parameters =
            schema["properties"].is_object() || schema["additionalProperties"] == false;
        let has_branches = ["anyOf", "oneOf", "allOf"]
            .iter()
            .any(|key| schema.get(key).is_some());
        self.needs_check |= !has_only(root, &TOP_KEYWORDS) || !lists_parameters;
        if !tool.enforces_schema() || !lists_parameters || has_branches {
            return Ok(format!("{start} {ANY_TEXT}"));
        }

        // The required ones get the lowest bits.
        let mut names = Vec::from_iter(elements(&schema["required"]).filter_map(Value::as_str));
        names.sort_unstable();
        names.dedup();
        let required_count = names.len();
        for (name, _) in members(&schema["properties"]) {
            if names[..required_count]
                .binary_search(&name.as_str())
                .is_err()
            {
                names.push(name);
            }
        }
        self.needs_check |= names.len() > TRACKED_PARAMETERS;
        let mut parameters = Vec::new();
        for (index, name) in names.into_iter().enumerate() {
            parameters.push(Parameter {
                tag: format!("{PARAMETER_START}{name}>"),
                bit: (index < TRACKED_PARAMETERS).then_some(index),
                value: self.tagged_value(tool, name)?,
            });
        }
        let arguments = self.in_any_order(&parameters, required_count)?;
        Ok(format!("{start} {arguments}::0x0"))
    }

    /// A rule for each parameter at most once, and then the function's end. Its bits say which
    /// parameters have been written.
    fn in_any_order(&mut self, parameters: &[Parameter], required_count: usize) -> Result<String> {
        let between_values = self.new_name();
        let in_text = self.new_name();
        let has_required = match required_count.min(TRACKED_PARAMETERS) {
            0 => String::new(),
            count => format!(" %if is_ones([0:{count}])"),
        };
        let end = format!("{FUNCTION_END}\n");
        let mut after_value = vec![format!("{}{has_required}", literal(&end))];

        // Text ends at its closing tag or, as in `tagged`, at the next tag that starts a line.
        let closed = self.text_until(&format!("{PARAMETER_END}\n"))?;
        let mut text_endings = vec![
            format!("{closed} {between_values}::_"),
            format!("{}{has_required}", self.text_until(&end)?),
        ];
        for parameter in parameters {
            let (bits, is_unwritten) = match parameter.bit {
                Some(bit) => (format!("set_bit({bit})"), format!(" %if bit_clear({bit})")),
                None => ("_".to_owned(), String::new()),
            };
            let rest = match &parameter.value {
                Some(value) => format!("{value} {between_values}::{bits}{is_unwritten}"),
                None => format!("{in_text}::{bits}{is_unwritten}"),
            };
            after_value.push(format!("{} {rest}", literal(&parameter.tag)));
            if parameter.bit.is_some() {
                text_endings.push(format!("{} {rest}", self.text_until(&parameter.tag)?));
            }
        }
        self.define(&format!("{between_values}::_"), &after_value.join("\n  | "))?;
        self.define(&format!("{in_text}::_"), &text_endings.join("\n  | "))?;
        Ok(between_values)
    }

    /// A rule for lines of any text, up to the first that starts with `tag`.
    fn text_until(&mut self, tag: &str) -> Result<String> {
        self.add_rule("[lazy]", &format!(r"/\n((?s:.*)\n)?/ {}", literal(tag)))
    }

    /// The value of one parameter, from its opening tag to the line after its closing tag. It is
    /// `None` if any text will do, or if only the check can tell.
    fn tagged_value(&mut self, tool: &Tool, parameter: &str) -> Result<Option<String>> {
        let value_type = tool.value_type(parameter);
        let end = format!(r"/\n?/ {}", literal(&format!("{PARAMETER_END}\n")));
        if let Some(values) = self.bare_values(&value_type)? {
            let rule = self.add_rule("[lazy]", &format!(r#""\n" ({values}) {end}"#))?;
            return Ok(Some(rule));
        }
        if value_type.allows("string") || value_type.is_open() {
            return Ok(None);
        }
        let mut values = vec![self.add_schema(&tool.standalone_schema(parameter))?];
        for (name, in_python) in [("boolean", "True"), ("boolean", "False"), ("null", "None")] {
            if value_type.allows(name) {
                values.push(literal(in_python));
            }
        }
        let end = self.add_rule("[lazy]", &end)?;
        Ok(Some(format!(r#""\n" ({}) {end}"#, any_of(&values))))
    }

    /// The values as one lexeme, if each alternative lists them or is a restricted string.
    fn bare_values(&mut self, value_type: &ValueType) -> Result<Option<String>> {
        let mut choices = Vec::new();
        let mut are_all_bare = !value_type.alternatives.is_empty();
        for &schema in &value_type.alternatives {
            self.needs_check |= !has_only(schema, &["type", "enum", "const"]);
            let listed = listed_values(schema);
            if !listed.is_empty() {
                choices.extend(listed.into_iter().map(bare_literal));
            } else if types(schema)
                .iter()
                .all(|&name| name == "string" || name == "null")
            {
                let names = types(schema);
                if names.contains(&"null") {
                    choices.extend(["null", "None"].map(literal));
                }
                if names != ["null"] {
                    let string = self.restricted_string(schema)?;
                    are_all_bare &= string.is_some() && !names.is_empty();
                    choices.extend(string);
                }
            } else {
                are_all_bare = false;
            }
        }
        Ok(are_all_bare.then(|| any_of(&choices)))
    }

    /// A string's restrictions, as far as they lead to an end. One that could only forbid the
    /// closing tag, such as `minLength` alone, would make the model write what it did not mean.
    fn restricted_string(&mut self, schema: &Value) -> Result<Option<String>> {
        let mut regexes = formats::whole_patterns(schema["format"].as_str().unwrap_or_default());
        if let Some(pattern) = schema["pattern"].as_str() {
            for pattern in patterns::enforceable(pattern) {
                if patterns::is_anchored(&pattern) {
                    self.complexity.add_regex(&pattern)?;
                    regexes.push(llguidance::regex_to_lark(&pattern, "dw"));
                }
            }
        }
        if let Some(max @ ..=MAX_ENFORCED_LENGTH) = schema["maxLength"].as_u64() {
            let min = schema["minLength"].as_u64().unwrap_or(0).min(max);
            regexes.push(format!("(?s:.{{{min},{max}}})"));
        }
        let literals = Vec::from_iter(regexes.iter().map(|regex| regex_literal(regex)));
        Ok((!literals.is_empty()).then(|| format!("({})", literals.join(" & "))))
    }
}

/// A string has no quotes in a tagged call, and other values may be spelt as in Python.
fn bare_literal(value: &Value) -> String {
    match value {
        Value::String(text) => literal(text),
        Value::Null => any_of(&["null", "None"].map(literal)),
        Value::Bool(true) => any_of(&["true", "True"].map(literal)),
        Value::Bool(false) => any_of(&["false", "False"].map(literal)),
        other => literal(&other.to_string()),
    }
}
