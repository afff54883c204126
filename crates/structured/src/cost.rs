//! Refuses, before it is compiled, a grammar that would take too much time or memory.
//!
//! llguidance bounds most of its own work. It does not bound these three:
//!
//! - Text that a grammar forces is produced all at once, and `(a{1000}){1000}` forces a megabyte.
//! - A row of parts that may each be empty, as in `a?a?a?`, takes quadratic memory.
//! - Each Unicode class, such as `\w`, becomes a table of some kilobytes.

use std::collections::{HashMap, HashSet};

use furcate_core::{Error, Result};
use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{Ast, RepetitionKind, RepetitionRange};
use serde_json::Value;

/// The characters that one part of a grammar may require.
const MOST_REQUIRED: u64 = 32_768;
/// Of one expression. Several share this, by the squares of their counts.
const MOST_OPTIONAL_PARTS: u64 = 500;
const MOST_CLASSES: u64 = 1_000;
/// Of one object. After each property, the parser holds an item for every later one.
pub(crate) const MOST_OPTIONAL_PROPERTIES: usize = 1_000;

/// What one grammar has used of the limits.
#[derive(Default)]
pub(crate) struct Cost {
    squared_optional_parts: u64,
    classes: u64,
}

/// What is known of a part of a regular expression.
#[derive(Default)]
struct Shape {
    /// The most characters that one way through it requires.
    required: u64,
    may_be_empty: bool,
    optional_parts: u64,
}

impl Cost {
    /// Returns the characters that `regex` requires. A malformed one is left to the compiler.
    pub fn add_regex(&mut self, regex: &str) -> Result<u64> {
        let Ok(tree) = Parser::new().parse(regex) else {
            return Ok(0);
        };
        let shape = self.shape(&tree);
        for class in [r"\p", r"\P", r"\w", r"\W"] {
            self.classes += regex.matches(class).count() as u64;
        }
        self.squared_optional_parts += shape.optional_parts.pow(2);
        if self.squared_optional_parts > MOST_OPTIONAL_PARTS.pow(2) {
            return Err(too_complex(format!(
                "the limit is {MOST_OPTIONAL_PARTS} optional parts in a regular expression; \
                 write a count, as in a{{0,9}}"
            )));
        }
        if self.classes > MOST_CLASSES {
            return Err(too_complex(format!(
                "the limit is {MOST_CLASSES} Unicode classes, such as \\w; write a count, as in \\w{{9}}"
            )));
        }
        check_required(shape.required)
    }

    pub fn add_schema(&mut self, schema: &Value) -> Result<()> {
        let mut walk = SchemaWalk {
            cost: self,
            root: schema,
            by_reference: HashMap::new(),
        };
        walk.required(schema).map(drop)
    }

    fn shape(&mut self, tree: &Ast) -> Shape {
        match tree {
            Ast::Empty(_) | Ast::Flags(_) | Ast::Assertion(_) => Shape {
                may_be_empty: true,
                ..Shape::default()
            },
            Ast::Group(group) => self.shape(&group.ast),
            Ast::Repetition(repetition) => {
                let inner = self.shape(&repetition.ast);
                let least = u64::from(least_count(&repetition.op.kind));
                Shape {
                    required: inner.required.saturating_mul(least.max(1)),
                    may_be_empty: inner.may_be_empty || least == 0,
                    ..inner
                }
            }
            Ast::Concat(row) => {
                let mut whole = Shape {
                    may_be_empty: true,
                    ..Shape::default()
                };
                for part in row.asts.iter().map(|part| self.shape(part)) {
                    whole.required = whole.required.saturating_add(part.required);
                    whole.may_be_empty &= part.may_be_empty;
                    whole.optional_parts += part.optional_parts + u64::from(part.may_be_empty);
                }
                whole
            }
            Ast::Alternation(choices) => {
                let mut whole = Shape::default();
                for choice in &choices.asts {
                    let choice = self.shape(choice);
                    whole.required = whole.required.max(choice.required);
                    whole.may_be_empty |= choice.may_be_empty;
                    // Alternatives do not stand in one row, so each pays for its own.
                    self.squared_optional_parts += choice.optional_parts.pow(2);
                }
                whole
            }
            _ => Shape {
                required: 1,
                ..Shape::default()
            },
        }
    }
}

fn least_count(repetition: &RepetitionKind) -> u32 {
    match repetition {
        RepetitionKind::ZeroOrOne | RepetitionKind::ZeroOrMore => 0,
        RepetitionKind::OneOrMore => 1,
        RepetitionKind::Range(
            RepetitionRange::Exactly(least)
            | RepetitionRange::AtLeast(least)
            | RepetitionRange::Bounded(least, _),
        ) => *least,
    }
}

struct SchemaWalk<'a> {
    cost: &'a mut Cost,
    root: &'a Value,
    /// What each `$ref` requires. One that is still being walked counts for nothing.
    by_reference: HashMap<&'a str, u64>,
}

impl<'a> SchemaWalk<'a> {
    /// About the most characters that one way through `schema` requires.
    fn required(&mut self, schema: &'a Value) -> Result<u64> {
        let least = |keyword: &str| schema[keyword].as_f64().unwrap_or(0.0) as u64;
        let pattern = schema["pattern"]
            .as_str()
            .map_or(Ok(0), |regex| self.cost.add_regex(regex))?;
        let mut longest = pattern.max(least("minLength")).max(1);

        let items = self.longest_of(["items", "additionalItems"].map(|key| &schema[key]))?;
        longest = longest.max(items.saturating_mul(least("minItems").max(1)));
        longest = longest.max(self.properties(schema)?.max(least("minProperties")));
        for keyword in ["anyOf", "oneOf"] {
            longest = longest.max(self.longest_of(members(&schema[keyword]))?);
        }
        for part in members(&schema["allOf"]).chain(members(&schema["prefixItems"])) {
            longest = longest.saturating_add(self.required(part)?);
        }
        if let Some(reference) = schema["$ref"].as_str() {
            longest = longest.saturating_add(self.referenced(reference)?);
        }
        check_required(longest)
    }

    fn longest_of(&mut self, schemas: impl IntoIterator<Item = &'a Value>) -> Result<u64> {
        let mut longest = 1;
        for schema in schemas.into_iter().filter(|schema| schema.is_object()) {
            longest = longest.max(self.required(schema)?);
        }
        Ok(longest)
    }

    /// All the required ones, and the longest of the others.
    fn properties(&mut self, schema: &'a Value) -> Result<u64> {
        let required: HashSet<&str> = members(&schema["required"])
            .filter_map(Value::as_str)
            .collect();
        let mut sum = 0u64;
        let mut optional = Vec::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            if required.contains(name.as_str()) {
                sum = sum.saturating_add(self.required(property)? + name.len() as u64);
            } else {
                optional.push(property);
            }
        }
        if optional.len() > MOST_OPTIONAL_PROPERTIES {
            return Err(too_complex(format!(
                "an object has {} optional properties, and the limit is {MOST_OPTIONAL_PROPERTIES}",
                optional.len()
            )));
        }
        for (pattern, property) in schema["patternProperties"]
            .as_object()
            .into_iter()
            .flatten()
        {
            self.cost.add_regex(pattern)?;
            optional.push(property);
        }
        optional.push(&schema["additionalProperties"]);
        Ok(sum.saturating_add(self.longest_of(optional)?))
    }

    fn referenced(&mut self, reference: &'a str) -> Result<u64> {
        if let Some(&known) = self.by_reference.get(reference) {
            return Ok(known);
        }
        self.by_reference.insert(reference, 0);
        let target = reference
            .strip_prefix('#')
            .and_then(|pointer| self.root.pointer(pointer));
        let required = target.map_or(Ok(0), |target| self.required(target))?;
        self.by_reference.insert(reference, required);
        Ok(required)
    }
}

fn members(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn check_required(characters: u64) -> Result<u64> {
    if characters > MOST_REQUIRED {
        return Err(too_complex(format!(
            "it requires more than {MOST_REQUIRED} characters; lower its counts"
        )));
    }
    Ok(characters)
}

pub(crate) fn too_complex(limit: String) -> Error {
    Error::limit(format!("it is too complex to enforce: {limit}"))
}
