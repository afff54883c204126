//! Text generation: the job that continues a prompt, its settings and its results.

mod cache_points;
mod completion;
mod decoding;
mod guide;
mod output_text;
mod parts;
mod stop;
#[cfg(test)]
mod tests;
mod text_stream;
mod token_reads;

pub use completion::{Completion, Detail, Finish, Piece, Predictions, Speculation};
pub use decoding::Decoding;
pub use guide::Guide;
pub use parts::{CallEvent, PartLengths, Parts, ToolCall};
pub use stop::StopRules;
pub use token_reads::TokenReads;
