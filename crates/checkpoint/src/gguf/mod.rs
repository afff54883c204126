//! Reads GGUF files: their settings, tensors and tokenizer, under the names that the file uses.

mod header;
mod mmproj;
mod reader;
mod text;
mod tokenizer;
mod types;

#[cfg(feature = "hub")]
pub(crate) use self::header::ends_in_header;
pub(crate) use self::header::part_names;
pub use self::header::{Header, read_header};
pub use self::mmproj::{is_mmproj, mmproj_rank};
pub use self::text::read_text;
