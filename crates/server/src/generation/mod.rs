//! Generating text, whatever the wire format.
//!
//! A chat format translates its request to a [`Conversation`]. That becomes a [`Generation`], whose
//! [`Events`] the format writes as its reply.

mod conversation;
mod events;
mod prepared;

pub(crate) use self::conversation::{Conversation, Settings};
pub(crate) use self::events::{ChoiceEvent, Event, Events};
pub(crate) use self::prepared::Generation;
