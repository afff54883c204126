//! System One's multipart requests: JSON in the part `request`, and a part for each asset.

use std::collections::HashMap;
use std::convert::Infallible;

use axum::body::Bytes;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use furcate_core::image::MAX_COUNT;
use furcate_core::json::{Json, MAX_BYTES};
use furcate_core::{Error, Result};
use futures_util::{FutureExt, stream};
use multer::Multipart;

const REQUEST_PART: &str = "request";

/// The request as it would be without parts: each asset has its bytes in `data_base64`.
pub(crate) fn parse(content_type: &str, body: Vec<u8>) -> Result<Json> {
    // The whole body is here, so nothing is waited for.
    let parts = read_parts(content_type, body).now_or_never();
    let parts = parts.unwrap_or(Err(multer::Error::IncompleteStream));
    let parts =
        parts.map_err(|error| Error::input(format!("the body is not multipart: {error}")))?;
    let Some(request) = parts.get(REQUEST_PART) else {
        return Err(Error::input("the body has no part named \"request\""));
    };
    let mut request = Json::parse(&furcate_core::decode_text(request)?)?;

    let mut attached_bytes = 0;
    for asset in members(member(&mut request, "assets")) {
        let part = asset.get("part").and_then(|name| name.as_str().ok());
        if let Some(bytes) = part.and_then(|name| parts.get(name))
            && let Json::Object(fields) = asset
        {
            // Many assets may name one part.
            attached_bytes += bytes.len();
            if attached_bytes > 4 * MAX_BYTES {
                return Err(Error::limit("they repeat their parts too often").within("assets"));
            }
            fields.retain(|(name, _)| name != "part");
            fields.push((
                "data_base64".to_owned(),
                Json::String(STANDARD.encode(bytes)),
            ));
        }
    }
    Ok(request)
}

async fn read_parts(content_type: &str, body: Vec<u8>) -> multer::Result<HashMap<String, Bytes>> {
    let chunks = stream::iter([Ok::<_, Infallible>(body)]);
    let mut multipart = Multipart::new(chunks, multer::parse_boundary(content_type)?);
    let mut parts = HashMap::new();
    // The assets that name any further parts are refused for their number.
    for _ in 0..=MAX_COUNT {
        let Some(field) = multipart.next_field().await? else {
            break;
        };
        let name = field.name().unwrap_or_default().to_owned();
        parts.insert(name, field.bytes().await?);
    }
    Ok(parts)
}

fn member<'a>(json: &'a mut Json, key: &str) -> Option<&'a mut Json> {
    let Json::Object(fields) = json else {
        return None;
    };
    let (_, value) = fields.iter_mut().find(|(name, _)| name == key)?;
    Some(value)
}

fn members(json: Option<&mut Json>) -> Vec<&mut Json> {
    match json {
        Some(Json::Object(fields)) => fields.iter_mut().map(|(_, value)| value).collect(),
        _ => Vec::new(),
    }
}
