//! Tokenizes the images in a prompt.

use std::sync::Arc;

use furcate_forest::{Error, ErrorKind, Result, Token};

use super::prompt::Prompt;
use super::tokenizer::Tokenizer;
use crate::image::{Image, ImageLayout, MAX_COUNT, MAX_PROMPT_PIXELS, Segment, segments};

/// How a model's images are laid out, or why it reads none.
pub(super) type Images = Result<Arc<dyn ImageLayout>>;

pub(super) fn without_vision_tower() -> Images {
    let message = "this model has no vision tower, so it reads no images; \
                   use one that has, such as Qwen/Qwen3.5-0.8B";
    Err(Error::new(ErrorKind::Unsupported, message))
}

pub(super) fn encode_with_images(tokenizer: &Tokenizer, prompt: &Prompt) -> Result<Vec<Token>> {
    let layout = tokenizer.image_layout()?;
    check_limits(prompt)?;
    let mut tokens = Vec::new();
    let mut image_number = 0;
    for segment in segments(&prompt.0) {
        match segment {
            Segment::Text(text) => tokens.extend(tokenizer.encode_words(text)?),
            Segment::Image { digest, salt } => {
                image_number += 1;
                let image = Image::with_digest(&digest)?;
                let named = |error: Error| match image.path() {
                    Some(path) => error.at(path.display()),
                    None => error.at(format_args!("image {image_number}")),
                };
                tokens.extend(layout.tokens(&image, salt, tokenizer).map_err(named)?);
            }
        }
    }
    Ok(tokens)
}

/// This comes before any image is decoded.
fn check_limits(prompt: &Prompt) -> Result<()> {
    let mut count = 0;
    let mut pixels = 0;
    for segment in segments(&prompt.0) {
        if let Segment::Image { digest, .. } = segment {
            count += 1;
            pixels += Image::with_digest(&digest)?.pixel_count();
        }
    }
    if count > MAX_COUNT {
        let message = format!("there are {count} images, and the limit is {MAX_COUNT}; send fewer");
        return Err(Error::limit(message));
    }
    if pixels > MAX_PROMPT_PIXELS {
        return Err(Error::limit(format!(
            "the images have {} million pixels together, and the limit is {} million; save them smaller",
            pixels / 1_000_000,
            MAX_PROMPT_PIXELS / 1_000_000
        )));
    }
    Ok(())
}
