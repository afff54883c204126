//! `/v1/responses`.

mod custom_input;
mod input;
mod objects;
mod open_item;
mod request;
mod route;
mod tools;
mod writer;

pub(crate) use self::objects::ResponseUsage;
pub(crate) use self::route::{input_tokens, responses};
