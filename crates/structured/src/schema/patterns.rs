//! Finds what a grammar can enforce of a `pattern`.
//!
//! Schemas use JavaScript's regular expressions, with look-around and back-references. A grammar
//! has neither.

use regex_syntax::hir::{Hir, Look};

const LOOK_AROUND_OPENINGS: [&str; 4] = ["(?=", "(?!", "(?<=", "(?<!"];

/// Patterns that a grammar can enforce, and that every match of `pattern` matches too.
pub(crate) fn enforceable(pattern: &str) -> Vec<String> {
    let mut implied = Vec::new();
    let mut plain = String::new();
    let mut rest = pattern;
    while !rest.is_empty() {
        if let Some(group) = look_around(rest) {
            // Only a look-ahead at the very start says something of the whole string.
            if plain == "^" {
                implied.extend(implied_by(group));
            }
            rest = &rest[group.len()..];
        } else {
            let (item, after) = rest.split_at(item_length(rest));
            plain += item;
            rest = after;
        }
    }
    // With `^(?=a)b|c`, the look-ahead holds for only one of the alternatives.
    if !is_anchored_at_start(&plain) || has_top_level_alternatives(&plain) {
        implied.clear();
    }
    implied.push(plain);
    implied.retain(|pattern| parse(pattern).is_some());
    implied
}

/// Whether a match of `pattern` is always the whole string.
pub(crate) fn is_anchored(pattern: &str) -> bool {
    let ends_anchored = |hir: Hir| hir.properties().look_set_suffix().contains(Look::End);
    is_anchored_at_start(pattern) && parse(pattern).is_some_and(ends_anchored)
}

fn is_anchored_at_start(pattern: &str) -> bool {
    parse(pattern).is_some_and(|hir| hir.properties().look_set_prefix().contains(Look::Start))
}

/// Returns `None` if a grammar cannot take the pattern.
fn parse(pattern: &str) -> Option<Hir> {
    // This makes `\w` and `\d` ASCII, as they are in JavaScript, which also keeps parsing cheap.
    let ascii = llguidance::regex_to_lark(pattern, "dw");
    let hir = regex_syntax::parse(&ascii).ok()?;
    let assertions = hir.properties().look_set();
    let has_only_anchors = assertions.remove(Look::Start).remove(Look::End).is_empty();
    has_only_anchors.then_some(hir)
}

/// What a look-ahead at the start of a string implies.
fn implied_by(group: &str) -> Option<String> {
    let inner = group.strip_suffix(')')?;
    if let Some(required) = inner.strip_prefix("(?=") {
        return Some(format!("^(?:{required})"));
    }
    // pydantic's decimals say "not only signs and dots" as `(?!^[-+.]*$)`.
    let forbidden = inner.strip_prefix("(?!")?.trim_start_matches('^');
    let class = forbidden.strip_suffix("*$")?;
    let is_one_class = class.starts_with('[') && item_length(class) == class.len();
    is_one_class.then(|| format!("[^{class}]"))
}

/// The look-around group that `pattern` starts with, if it does.
fn look_around(pattern: &str) -> Option<&str> {
    let starts_group = |opening: &&str| pattern.starts_with(opening);
    LOOK_AROUND_OPENINGS.into_iter().find(starts_group)?;
    let mut depth = 0;
    let mut length = 0;
    for item in items(pattern) {
        depth += depth_change(item);
        length += item.len();
        if depth == 0 {
            break;
        }
    }
    Some(&pattern[..length])
}

fn has_top_level_alternatives(pattern: &str) -> bool {
    let mut depth = 0;
    items(pattern).any(|item| {
        depth += depth_change(item);
        depth == 0 && item == "|"
    })
}

fn depth_change(item: &str) -> isize {
    match item {
        "(" => 1,
        ")" => -1,
        _ => 0,
    }
}

/// Cuts a pattern into characters, escapes and classes.
fn items(mut pattern: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (item, rest) = pattern.split_at(item_length(pattern));
        pattern = rest;
        (!item.is_empty()).then_some(item)
    })
}

/// The bytes of the character, the escape or the class that `pattern` starts with.
fn item_length(pattern: &str) -> usize {
    let is_class = pattern.starts_with('[');
    let mut is_escaped = false;
    for (offset, character) in pattern.char_indices() {
        let starts_escape = character == '\\' && !is_escaped;
        let ends_class = character == ']' && !is_escaped;
        is_escaped = starts_escape;
        if !starts_escape && (!is_class || ends_class) {
            return offset + character.len_utf8();
        }
    }
    pattern.len()
}

#[test]
fn what_is_enforced_follows_from_the_pattern() {
    let cases: [(&str, &[&str]); 7] = [
        (r"^a[(]\(?=$", &[r"^a[(]\(?=$"]),
        (r"^(?!^[-+.]*$)\d*$", &["[^[-+.]]", r"^\d*$"]),
        (
            r"^(?=.*(a|[)]))(?!\.)b+(?<!c)$",
            &["^(?:.*(a|[)]))", "^b+$"],
        ),
        ("^(?=a)b|^c", &["^b|^c"]),
        ("a(?=b)", &["a"]),
        (r"(a)\1", &[]),
        (r"\ba", &[]),
    ];
    for (pattern, expected) in cases {
        assert_eq!(enforceable(pattern), expected, "{pattern}");
    }
}
