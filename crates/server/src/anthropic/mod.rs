//! Anthropic's Messages API.

mod blocks;
mod objects;
mod request;
mod route;
mod writer;

pub(crate) use self::route::{count_tokens, messages};
