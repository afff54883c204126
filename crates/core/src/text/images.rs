//! Whether a model reads images, and how many a prompt may have.

use std::sync::Arc;

use furcate_forest::{Error, ErrorKind, Result};

use super::prompt::Prompt;
use crate::image::{Image, ImageLayout, MAX_COUNT, MAX_PROMPT_PIXELS, Segment, segments};

/// How a model's images are laid out, or why it reads none.
pub(super) type Images = Result<Arc<dyn ImageLayout>>;

pub(super) fn without_vision_tower() -> Images {
    let message = "this model has no vision tower, so it reads no images; \
                   use one that has, such as Qwen/Qwen3.5-0.8B";
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// This comes before any image is decoded.
pub(super) fn check_limits(prompt: &Prompt) -> Result<()> {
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
