//! Requests and replies as JSON, in the System One format.
//!
//! They are written through serde structs. They are read from [`Json`](furcate_core::json::Json),
//! which refuses repeated keys, keeps a number's digits, and lets each error name its field and a
//! remedy. The `Deserialize` implementations go through the same readers.

mod assets;
mod object;
mod read_reply;
mod read_request;
mod write_reply;
mod write_request;
