//! Refuses, before it is compiled, a grammar that would take too much time or memory.
//!
//! llguidance bounds most of its own work. It does not bound these three:
//!
//! - Text that a grammar forces is produced all at once, and `(a{1000}){1000}` forces a megabyte.
//! - A row of parts that may each be empty, as in `a?a?a?`, takes quadratic memory.
//! - Each Unicode class, such as `\w`, becomes a table of some kilobytes.

use std::collections::{HashMap, HashSet};

use furcate_core::Result;
use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{Ast, RepetitionKind, RepetitionRange};
use serde_json::Value;

use super::endless::refuse_endless;
use super::parts::{elements, members, resolve};
use crate::errors::too_complex;

/// The characters that one part of a grammar may require.
const MAX_REQUIRED_CHARACTERS: u64 = 32_768;
/// The limit for one regular expression. Several share it, by the squares of their counts.
const MAX_OPTIONAL_PARTS: u64 = 500;
const MAX_UNICODE_CLASSES: u64 = 1_000;
/// The limit for one object. After each property, the parser holds an item for every later one.
pub(crate) const MAX_OPTIONAL_PROPERTIES: usize = 1_000;

/// How much of the limits one grammar has used so far.
#[derive(Default)]
pub(crate) struct Complexity {
    squared_optional_parts: u64,
    unicode_classes: u64,
}

/// What is known of a part of a regular expression.
#[derive(Default)]
struct RegexSize {
    /// The most characters that one way through it requires.
    required_characters: u64,
    may_be_empty: bool,
    optional_parts: u64,
}

impl RegexSize {
    const EMPTY: Self = Self {
        required_characters: 0,
        may_be_empty: true,
        optional_parts: 0,
    };
    const ONE_CHARACTER: Self = Self {
        required_characters: 1,
        may_be_empty: false,
        optional_parts: 0,
    };
}

impl Complexity {
    /// Returns the characters that `regex` requires. A malformed one is left to the compiler.
    pub fn add_regex(&mut self, regex: &str) -> Result<u64> {
        let Ok(syntax) = Parser::new().parse(regex) else {
            return Ok(0);
        };
        let size = self.measure(&syntax);
        for class in [r"\p", r"\P", r"\w", r"\W"] {
            self.unicode_classes += regex.matches(class).count() as u64;
        }
        self.squared_optional_parts += size.optional_parts.pow(2);
        if self.squared_optional_parts > MAX_OPTIONAL_PARTS.pow(2) {
            return Err(too_complex(&format!(
                "the limit is {MAX_OPTIONAL_PARTS} optional parts in a regular expression; \
                 write a count, as in a{{0,9}}"
            )));
        }
        if self.unicode_classes > MAX_UNICODE_CLASSES {
            return Err(too_complex(&format!(
                "the limit is {MAX_UNICODE_CLASSES} Unicode classes, such as \\w; \
                 write a count, as in \\w{{9}}"
            )));
        }
        check_required_characters(size.required_characters)?;
        Ok(size.required_characters)
    }

    pub fn add_schema(&mut self, schema: &Value) -> Result<()> {
        let mut walk = SchemaWalk {
            complexity: self,
            root: schema,
            by_reference: HashMap::new(),
        };
        walk.required_characters(schema)?;
        refuse_endless(schema, walk.by_reference.into_keys().collect())
    }

    fn measure(&mut self, syntax: &Ast) -> RegexSize {
        match syntax {
            Ast::Empty(_) | Ast::Flags(_) | Ast::Assertion(_) => RegexSize::EMPTY,
            Ast::Group(group) => self.measure(&group.ast),
            Ast::Repetition(repetition) => {
                let inner = self.measure(&repetition.ast);
                let min_count = u64::from(min_count(&repetition.op.kind));
                RegexSize {
                    required_characters: inner.required_characters.saturating_mul(min_count.max(1)),
                    may_be_empty: inner.may_be_empty || min_count == 0,
                    optional_parts: inner.optional_parts,
                }
            }
            Ast::Concat(sequence) => {
                let mut whole = RegexSize::EMPTY;
                for part in &sequence.asts {
                    let part = self.measure(part);
                    whole.required_characters = whole
                        .required_characters
                        .saturating_add(part.required_characters);
                    whole.may_be_empty &= part.may_be_empty;
                    whole.optional_parts += part.optional_parts + u64::from(part.may_be_empty);
                }
                whole
            }
            Ast::Alternation(alternation) => {
                let mut whole = RegexSize::default();
                for choice in &alternation.asts {
                    let choice = self.measure(choice);
                    whole.required_characters =
                        whole.required_characters.max(choice.required_characters);
                    whole.may_be_empty |= choice.may_be_empty;
                    // Alternatives do not stand in one row, so each is counted separately.
                    self.squared_optional_parts += choice.optional_parts.pow(2);
                }
                whole
            }
            _ => RegexSize::ONE_CHARACTER,
        }
    }
}

fn min_count(repetition: &RepetitionKind) -> u32 {
    match repetition {
        RepetitionKind::ZeroOrOne | RepetitionKind::ZeroOrMore => 0,
        RepetitionKind::OneOrMore => 1,
        RepetitionKind::Range(
            RepetitionRange::Exactly(min)
            | RepetitionRange::AtLeast(min)
            | RepetitionRange::Bounded(min, _),
        ) => *min,
    }
}

struct SchemaWalk<'a> {
    complexity: &'a mut Complexity,
    root: &'a Value,
    /// The characters that each `$ref` requires. One that is still being walked counts as zero,
    /// which ends circles of references.
    by_reference: HashMap<&'a str, u64>,
}

impl<'a> SchemaWalk<'a> {
    /// Estimates the most characters that one way through `schema` requires.
    fn required_characters(&mut self, schema: &'a Value) -> Result<u64> {
        let number = |keyword: &str| schema[keyword].as_f64().unwrap_or(0.0) as u64;

        let mut longest = number("minLength").max(1);
        if let Some(pattern) = schema["pattern"].as_str() {
            longest = longest.max(self.complexity.add_regex(pattern)?);
        }
        let item = self.longest_of([&schema["items"], &schema["additionalItems"]])?;
        longest = longest.max(item.saturating_mul(number("minItems").max(1)));
        longest = longest.max(self.properties(schema)?);
        longest = longest.max(number("minProperties"));
        for keyword in ["anyOf", "oneOf"] {
            longest = longest.max(self.longest_of(elements(&schema[keyword]))?);
        }
        for part in elements(&schema["allOf"]).chain(elements(&schema["prefixItems"])) {
            longest = longest.saturating_add(self.required_characters(part)?);
        }
        if let Some(reference) = schema["$ref"].as_str() {
            longest = longest.saturating_add(self.follow_reference(reference)?);
        }
        check_required_characters(longest)?;
        Ok(longest)
    }

    fn longest_of(&mut self, schemas: impl IntoIterator<Item = &'a Value>) -> Result<u64> {
        let mut longest = 1;
        for schema in schemas {
            if schema.is_object() {
                longest = longest.max(self.required_characters(schema)?);
            }
        }
        Ok(longest)
    }

    /// The characters of all required properties, and of the longest optional one.
    fn properties(&mut self, schema: &'a Value) -> Result<u64> {
        let required_names: HashSet<&str> = elements(&schema["required"])
            .filter_map(Value::as_str)
            .collect();
        let mut characters = 0u64;
        let mut optional = Vec::new();
        for (name, property) in members(&schema["properties"]) {
            if required_names.contains(name.as_str()) {
                let value = self.required_characters(property)?;
                characters = characters.saturating_add(value + name.len() as u64);
            } else {
                optional.push(property);
            }
        }
        if optional.len() > MAX_OPTIONAL_PROPERTIES {
            return Err(too_complex(&format!(
                "an object has {} optional properties, and the limit is {MAX_OPTIONAL_PROPERTIES}",
                optional.len()
            )));
        }
        for (pattern, property) in members(&schema["patternProperties"]) {
            self.complexity.add_regex(pattern)?;
            optional.push(property);
        }
        optional.push(&schema["additionalProperties"]);
        Ok(characters.saturating_add(self.longest_of(optional)?))
    }

    fn follow_reference(&mut self, reference: &'a str) -> Result<u64> {
        if let Some(&known) = self.by_reference.get(reference) {
            return Ok(known);
        }
        self.by_reference.insert(reference, 0);
        let Some(target) = resolve(self.root, reference) else {
            return Ok(0);
        };
        let characters = self.required_characters(target)?;
        self.by_reference.insert(reference, characters);
        Ok(characters)
    }
}

fn check_required_characters(characters: u64) -> Result<()> {
    if characters > MAX_REQUIRED_CHARACTERS {
        return Err(too_complex(&format!(
            "it requires more than {MAX_REQUIRED_CHARACTERS} characters; lower its counts"
        )));
    }
    Ok(())
}
