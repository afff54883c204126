//! The errors with which a constraint or a tool is refused.

use furcate_core::{Error, ErrorKind};

/// llguidance has no error codes. A message with one of these phrases means that a limit was hit.
const LIMIT_PHRASES: [&str; 7] = [
    "fuel",
    "too big (limit",
    "Current row has",
    "Too many items",
    "too many states",
    "too many expressions",
    "schema too large",
];

pub(crate) fn unsupported(feature: &str, alternatives: &str) -> Error {
    let message = format!("{feature:?} is not implemented; use {alternatives}");
    Error::new(ErrorKind::Unsupported, message)
}

pub(crate) fn too_complex(reason: &str) -> Error {
    Error::limit(format!("it is too complex to enforce: {reason}"))
}

/// Rewords an error of llguidance. The caller never saw the grammar that we generated, so the
/// position in it and the excerpt of it are left out.
pub(crate) fn grammar_error(error: impl ToString) -> Error {
    let message = error.to_string();
    if LIMIT_PHRASES.iter().any(|phrase| message.contains(phrase)) {
        return too_complex("it passes the bound on a grammar's work; simplify it");
    }
    let first_line = message.lines().next().unwrap_or_default().trim();
    let mut cause = message
        .lines()
        .find_map(|line| line.trim().strip_prefix("error: "))
        .unwrap_or(first_line);
    if let Some(positioned) = cause.strip_prefix("at ")
        && let Some((_position, rest)) = positioned.split_once("): ")
    {
        cause = rest;
    }
    cause = cause.trim_start_matches("failed to compile JSON schema: ");
    // What follows is advice to enable an option of llguidance, which callers cannot set.
    if let Some((before_advice, _)) = cause.split_once(". Enable") {
        cause = before_advice;
    }
    let message = format!("it cannot be enforced: {cause}");
    Error::new(ErrorKind::Unsupported, message)
}
