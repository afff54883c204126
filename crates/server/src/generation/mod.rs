//! Generating text, whatever the wire format.
//!
//! A chat format translates its request to a [`Conversation`]. That becomes a [`Generation`], whose
//! events the format writes as its reply.

mod content;
mod conversation;
mod events;
mod prepared;
mod reply;
mod steps;

pub(crate) use self::content::{Content, ImageUrl};
pub(crate) use self::conversation::{Conversation, Settings, Transcript};
pub(crate) use self::events::{ChoiceEvent, Event};
pub(crate) use self::prepared::{Generation, count_tokens};
pub(crate) use self::reply::{ItemWriter, StreamWriter, stream_reply};
pub(crate) use self::steps::Step;
