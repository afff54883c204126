//! The images of a request in JSON: System One's `assets`, and llama.cpp's `images`.

use aho_corasick::{AhoCorasick, MatchKind};
use furcate_core::image::{MAX_COUNT, without_marks};
use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Image, Result};
use serde::Serialize;

use super::object::Object;
use crate::question::{Question, QuestionKind};
use crate::request::Request;

/// The most places of one request in which placeholders stand.
const MAX_USES: usize = 16 * MAX_COUNT;

#[derive(Serialize)]
pub(super) struct WireAsset {
    r#type: &'static str,
    format: &'static str,
    data_base64: String,
}

/// Puts the images of `json` into the request that was read from it.
pub(super) fn attach(request: &mut Request, json: &Json) -> Result<()> {
    json.optional("assets", |assets| match assets {
        Json::Array(none) if none.is_empty() => Ok(()),
        _ => replace_placeholders(request, assets.as_object()?),
    })?;
    let images = json.optional("images", |urls| {
        if let Json::Array(urls) = urls {
            check_count(urls.len())?;
        }
        urls.each(|url| Image::from_data_url(url.as_str()?))
    })?;
    request.put_images_first(&images.unwrap_or_default());
    Ok(())
}

fn check_count(count: usize) -> Result<()> {
    if count > MAX_COUNT {
        let message = format!("there are {count} images, and the limit is {MAX_COUNT}; send fewer");
        return Err(Error::limit(message));
    }
    Ok(())
}

fn replace_placeholders(request: &mut Request, assets: &[(String, Json)]) -> Result<()> {
    check_count(assets.len())?;
    let mut images = Vec::new();
    for (placeholder, asset) in assets {
        if placeholder.trim().is_empty() {
            return Err(Error::input("an asset's placeholder is empty"));
        }
        images.push(read_asset(asset).map_err(|error| error.within(placeholder))?);
    }
    // `image10` must win over `image1`.
    let placeholders = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .build(assets.iter().map(|(placeholder, _)| placeholder))
        .map_err(|error| Error::limit(error.to_string()))?;
    for question in &mut request.questions {
        keep_names(question, |name| placeholders.is_match(name));
    }

    let mut uses = vec![0; assets.len()];
    let mut total_uses = 0;
    for text in request.texts_mut() {
        let mut marked = String::new();
        placeholders.replace_all_with(text, &mut marked, |found, _, marked| {
            let asset = found.pattern().as_usize();
            uses[asset] += 1;
            total_uses += 1;
            marked.push_str(&images[asset].mark());
            total_uses <= MAX_USES
        });
        if total_uses > MAX_USES {
            return Err(Error::limit(format!(
                "the placeholders stand in more than {MAX_USES} places; give them rarer names"
            )));
        }
        *text = marked;
    }
    if let Some(unused) = uses.iter().position(|&count| count == 0) {
        let message = "this placeholder stands nowhere in the state or the questions; \
                       write it where the image belongs";
        return Err(Error::input(message).within(&assets[unused].0));
    }
    request.images.extend(images);
    Ok(())
}

/// A reply repeats the names of options, so one with a placeholder must come back as it was sent.
fn keep_names(question: &mut Question, has_placeholder: impl Fn(&str) -> bool) {
    for option in &mut question.options {
        if !has_placeholder(&option.name) {
            continue;
        }
        if question.kind == QuestionKind::Score {
            option
                .level
                .get_or_insert(Json::String(option.name.clone()));
        } else {
            option.description.get_or_insert(option.name.clone());
        }
    }
}

fn read_asset(asset: &Json) -> Result<Image> {
    if let Some(kind) = asset.optional("type", Json::as_str)?
        && kind != "image"
    {
        let message = format!("{kind:?} is not implemented; send an image");
        return Err(Error::new(ErrorKind::Unsupported, message).within("type"));
    }
    if asset.get("part").is_some() {
        let message =
            "the request has no such part; send it as multipart/form-data, or give data_base64";
        return Err(Error::input(message).within("part"));
    }
    asset.required("data_base64", |data| Image::from_base64(data.as_str()?))
}

/// The request with its images' names in place of their marks, and the assets of those names.
pub(super) fn detach(request: &Request) -> Result<(Request, Object<String, WireAsset>)> {
    let mut request = request.clone();
    let mut images: Vec<Image> = Vec::new();
    for text in request.texts_mut() {
        images.extend(Image::all_in(text));
        *text = without_marks(text).into_owned();
    }
    images.sort_by_key(Image::digest);
    images.dedup();
    let mut assets = Vec::new();
    for image in images {
        let asset = WireAsset {
            r#type: "image",
            format: image.format(),
            data_base64: image.to_base64()?,
        };
        assets.push((image.to_string(), asset));
    }
    Ok((request, Object::from_iter(assets)))
}
