//! What all wire formats share: reading a request into serde structs, and writing a reply.

mod read;
#[cfg(test)]
mod tests;
mod values;
mod write;

pub(crate) use self::read::{read, read_tagged};
pub(crate) use self::values::{Count, JsonText, Role, TextOr, TokenId, read_count};
pub(crate) use self::write::{
    EmptyList, event_stream, json_reply, secret_id, to_json, unix_seconds,
};
