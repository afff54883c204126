mod completion;
mod decoding;
mod guide;
mod predicting;
mod sampling;
#[cfg(test)]
mod sampling_tests;
mod stop;
mod text_stream;

pub use self::completion::{
    Completion, Detail, Finish, Piece, Prediction, Predictions, Speculation,
};
pub use self::decoding::Decoding;
pub use self::guide::{Guide, Parts, TokenSet, ToolCall};
pub use self::predicting::TokenReads;
pub use self::sampling::{Draw, Sampling};
pub use self::stop::StopRules;
