//! OpenAI's formats for generating text.

mod completions;
mod log_probs;
mod parameters;
mod reply;
mod request;
mod responses;

pub(crate) use self::completions::{chat_completions, completions};
pub(crate) use self::responses::{ResponseUsage, responses};
