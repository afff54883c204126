//! Parses text into [`Json`], within limits on its size and depth.

use furcate_forest::{Error, Result};
use serde_json::value::RawValue;

use super::members::Members;
use super::value::Json;

const MIB: usize = 1 << 20;
/// The largest request that is read.
pub const MAX_BYTES: usize = 16 * MIB;
/// Each level of nesting parses its text again, so the depth bounds the time as well as the stack.
const MAX_DEPTH: usize = 64;
const BYTE_ORDER_MARK: char = '\u{feff}';

impl Json {
    /// Parses one value.
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(too_large());
        }
        if nesting_depth(text) > MAX_DEPTH {
            let message = format!("JSON is nested more than {MAX_DEPTH} levels deep");
            return Err(Error::limit(message));
        }
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        from_raw(serde_json::from_str(text).map_err(syntax_error)?)
    }
}

/// The error for a request of more than [`MAX_BYTES`].
pub fn too_large() -> Error {
    let max_mib = MAX_BYTES / MIB;
    Error::limit(format!("the record is larger than {max_mib} MiB; split it"))
}

fn from_raw(raw: &RawValue) -> Result<Json> {
    // serde_json has checked the syntax of a raw value, but has not yet decoded its escapes.
    let bad_escape = |_| Error::input("a \\u escape is half of a surrogate pair; write it whole");
    let text = raw.get();
    match text.as_bytes()[0] {
        b'n' => Ok(Json::Null),
        b't' => Ok(Json::Bool(true)),
        b'f' => Ok(Json::Bool(false)),
        b'"' => serde_json::from_str(text)
            .map(Json::String)
            .map_err(bad_escape),
        b'[' => {
            let raw_items: Vec<&RawValue> = serde_json::from_str(text).map_err(syntax_error)?;
            let mut items = Vec::with_capacity(raw_items.len());
            for (index, raw) in raw_items.into_iter().enumerate() {
                items.push(from_raw(raw).map_err(|error| error.within(index))?);
            }
            Ok(Json::Array(items))
        }
        b'{' => {
            let raw_members: Members<&RawValue> = serde_json::from_str(text).map_err(bad_escape)?;
            raw_members.refuse_repeated_keys()?;
            let mut members = Vec::with_capacity(raw_members.0.len());
            for (key, raw) in raw_members.0 {
                let value = from_raw(raw).map_err(|error| error.within(&key))?;
                members.push((key, value));
            }
            Ok(Json::Object(members))
        }
        _ => Ok(Json::Number(text.to_owned())),
    }
}

/// How deep the brackets outside strings nest.
fn nesting_depth(text: &str) -> usize {
    let mut is_in_string = false;
    let mut depth = 0usize;
    let mut max_depth = 0;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => {
                // The escaped byte may be a quote, which does not end the string.
                bytes.next();
            }
            b'[' | b'{' if !is_in_string => {
                depth += 1;
                max_depth = max_depth.max(depth);
            }
            b']' | b'}' if !is_in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    max_depth
}

fn syntax_error(error: serde_json::Error) -> Error {
    let place = match error.line() {
        0 | 1 => format!("column {}", error.column()),
        line => format!("line {line} of the record, column {}", error.column()),
    };
    let message = error.to_string();
    let cause = if error.is_eof() {
        "it is cut off, or a closing quote or bracket is missing"
    } else {
        message.split(" at line ").next().unwrap_or_default()
    };
    Error::input(format!("malformed JSON at {place}: {cause}")).with_source(error)
}
