//! OpenAI's formats for generating text.

mod completions;
mod log_probs;
mod message;
mod reply;
mod request;
mod responses;
mod streaming;

pub(crate) use self::completions::{chat_completions, completions};
pub(crate) use self::responses::{ResponseUsage, input_tokens, responses};
