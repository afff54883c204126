//! Tool calls: the tools of a chat, the grammar of their calls, and reading what a model writes.

pub(crate) mod grammar;
mod json;
mod markers;
mod open_call;
mod tagged;
mod tagged_preview;
mod tools;
mod values;

pub(crate) use self::markers::{CALL_END, CALL_START, FUNCTION_START, PARAMETER_END};
pub(crate) use self::open_call::{BareStart, OpenCall};
pub(crate) use self::tools::{CallFormat, ParsedCall, Tool, parse_tools};
