//! Text with images, as the formats that have parts are read into.

use furcate_core::json::Json;
use furcate_core::{Error, Image, Result};
use serde::Deserialize;

/// What stands for an attachment in a tool's result that the model cannot be shown. An agent reads
/// such files of its own accord, and an error would end its run.
pub(crate) const UNSEEN_ATTACHMENT: &str = "[An image or a document, which you cannot see.]";

/// A text, which keeps the images whose marks are in it.
#[derive(Default)]
pub(crate) struct Content {
    pub text: String,
    images: Vec<Image>,
}

impl Content {
    /// The separator stands only between texts, as chat templates put nothing beside an image.
    pub fn join(parts: impl IntoIterator<Item = Self>, separator: &str) -> Self {
        let mut joined = Self::default();
        let mut follows_text = false;
        for part in parts {
            let is_text = part.images.is_empty();
            if follows_text && is_text {
                joined.text += separator;
            }
            follows_text = is_text;
            joined.text += &part.text;
            joined.images.extend(part.images);
        }
        joined
    }

    /// An image in a tool's result, if it could be read.
    pub fn of_attachment(image: Option<Image>) -> Self {
        image.map_or_else(|| UNSEEN_ATTACHMENT.to_owned().into(), Self::from)
    }

    pub fn bytes_in_memory(&self) -> usize {
        let image_bytes: usize = self.images.iter().map(Image::bytes_in_memory).sum();
        self.text.len() + image_bytes
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        let images = Image::all_in(&text);
        Self { text, images }
    }
}

impl From<Image> for Content {
    fn from(image: Image) -> Self {
        image.mark().into()
    }
}

/// The `image_url` of OpenAI's `input_image`.
#[derive(Deserialize)]
#[serde(try_from = "Json")]
pub(crate) struct ImageUrl(pub Image);

impl TryFrom<Json> for ImageUrl {
    type Error = Error;

    fn try_from(json: Json) -> Result<Self> {
        let url = json.get("url").unwrap_or(&json);
        Image::from_data_url(url.as_str()?).map(Self)
    }
}
