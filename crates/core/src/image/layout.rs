//! What a tokenizer needs to know of a model's images.

use furcate_forest::{Result, Token};

use super::Image;
use crate::text::Tokenizer;

/// Lays images out in tokens, as one model wants them.
pub trait ImageLayout: Send + Sync {
    /// The tokens of an image: those of its tiles, with the markup around them. They start and end
    /// with added tokens, so the text beside them is tokenized as it is alone.
    fn tokens(&self, image: &Image, salt: u128, tokenizer: &Tokenizer) -> Result<Vec<Token>>;

    /// The most tokens that the tiles of one image have.
    fn max_tokens(&self) -> usize;

    /// What the model's chat template writes for a part of type `image`.
    fn placeholder(&self) -> &str;
}
