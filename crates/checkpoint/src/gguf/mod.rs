//! GGUF files: their settings, tensors and tokenizer, under their own names.

mod header;
mod text;
mod types;

pub use self::header::{Header, read_header};
#[cfg(feature = "hub")]
pub(crate) use self::header::{ends_in_header, parts};
pub use self::text::read_text;
