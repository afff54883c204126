//! A message's content with images, in OpenAI's format and for a chat template.

use furcate_forest::{Error, ErrorKind, Result};
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::image::{Image, Segment, has_marks, segments};
use crate::json::Json;

/// Reads a string or an array of parts. `images` gets those whose marks are in the text.
pub(super) fn read(content: &Json, images: &mut Vec<Image>) -> Result<String> {
    let Json::Array(parts) = content else {
        return Ok(content.as_str()?.to_owned());
    };
    let mut text = String::new();
    for (index, part) in parts.iter().enumerate() {
        text += &read_part(part, images).map_err(|error| error.within(index))?;
    }
    Ok(text)
}

fn read_part(part: &Json, images: &mut Vec<Image>) -> Result<String> {
    match part.optional("type", Json::as_str)? {
        None | Some("text" | "input_text" | "output_text") => {
            Ok(part.required("text", Json::as_str)?.to_owned())
        }
        Some("image_url" | "input_image") => {
            let image = part.required("image_url", |url| match url {
                Json::Object(_) => url.required("url", |url| Image::from_data_url(url.as_str()?)),
                _ => Image::from_data_url(url.as_str()?),
            })?;
            let mark = image.mark();
            images.push(image);
            Ok(mark)
        }
        Some(other) => Err(Error::new(
            ErrorKind::Unsupported,
            format!("a part of type {other:?} is not implemented; send text or an image_url"),
        )),
    }
}

/// Writes what [`read`] reads.
pub(super) fn write<S: Serializer>(content: &str, serializer: S) -> Result<S::Ok, S::Error> {
    if !has_marks(content) {
        return serializer.serialize_str(content);
    }
    let part_of = |segment| match segment {
        Segment::Text(text) => Ok(json!({"type": "text", "text": text})),
        Segment::Image { digest, .. } => {
            let url = Image::with_digest(&digest)?.to_data_url()?;
            Ok(json!({"type": "image_url", "image_url": {"url": url}}))
        }
    };
    let parts: Result<Vec<Value>> = segments(content).map(part_of).collect();
    parts.map_err(S::Error::custom)?.serialize(serializer)
}

/// The content as a vision model's template takes it, which may word a message differently for an
/// image. Each image's part is followed by its mark as text, so it is not lost if the template skips it.
pub(super) fn template_parts(content: &str) -> Value {
    let mut parts = Vec::new();
    for segment in segments(content) {
        if let Segment::Image { .. } = segment {
            parts.push(json!({"type": "image"}));
        }
        parts.push(json!({"type": "text", "text": segment.to_string()}));
    }
    parts.into()
}

/// Removes the placeholder that the template wrote before each mark.
pub(super) fn without_placeholders(rendered: &str, placeholder: &str) -> String {
    let mut text = String::with_capacity(rendered.len());
    for segment in segments(rendered) {
        if let Segment::Image { .. } = segment
            && let Some(before) = text.strip_suffix(placeholder)
        {
            text.truncate(before.len());
        }
        text += &segment.to_string();
    }
    text
}
