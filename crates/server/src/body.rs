//! A request's body: bounded in size and time, decompressed, and parsed.

use std::io::{self, Read};
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::Request;
use axum::http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use furcate_core::Error;
use furcate_core::json::{Json, MAX_BYTES};
use futures_util::StreamExt;
use tokio::sync::Semaphore;

use crate::error::ApiError;
use crate::multipart;

/// Without a deadline, a body that trickles in would hold its memory for ever.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the body of a refused request is read and discarded.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);
/// A client that is still sending may miss the reply, so a body that is too large is still read to
/// its end, up to this size.
const MAX_DISCARDED_BYTES: usize = 4 * MAX_BYTES;
/// zstd's window, as a power of two. Its default would let a small body claim 128 MiB.
const MAX_WINDOW_LOG: u32 = 25;
/// The memory that all bodies which are still arriving may take together.
const BUDGET_BYTES: usize = 16 * MAX_BYTES;
/// A body takes from that budget in blocks of this size. Its first block is free, so that large
/// bodies which are stuck cannot keep a small one out.
const BLOCK_BYTES: usize = 256 << 10;

/// Receives bodies, within one budget of memory.
pub(crate) struct BodyReceiver {
    /// One permit for each byte.
    budget: Semaphore,
}

/// A whole body, which may still be compressed.
pub(crate) struct RawBody {
    bytes: Vec<u8>,
    encoding: String,
    /// Its `Content-Type` as it was sent, if that is multipart.
    multipart_type: Option<String>,
}

impl BodyReceiver {
    pub fn new() -> Self {
        Self {
            budget: Semaphore::new(BUDGET_BYTES),
        }
    }

    pub async fn receive(&self, request: Request) -> Result<RawBody, ApiError> {
        let (head, body) = request.into_parts();
        check_declared_length(&head.headers)?;
        let Ok(bytes) = tokio::time::timeout(RECEIVE_TIMEOUT, self.read_to_end(body)).await else {
            let message = "the body did not arrive within a minute";
            return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message));
        };
        let bytes = bytes?;
        let is_multipart = lowercase_header(&head.headers, CONTENT_TYPE).starts_with("multipart/");
        let multipart_type = is_multipart
            .then(|| String::from_utf8_lossy(head.headers[CONTENT_TYPE].as_bytes()).into_owned());
        let encoding = lowercase_header(&head.headers, CONTENT_ENCODING);
        Ok(RawBody {
            bytes,
            encoding,
            multipart_type,
        })
    }

    async fn read_to_end(&self, body: Body) -> Result<Vec<u8>, ApiError> {
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut length = 0;
        let mut reserved_blocks = Vec::new();
        while length <= MAX_DISCARDED_BYTES
            && let Some(chunk) = chunks.next().await
        {
            let Ok(chunk) = chunk else {
                let message = "the body is cut off";
                return Err(ApiError::new(StatusCode::BAD_REQUEST, message));
            };
            length += chunk.len();
            if length > MAX_BYTES {
                continue;
            }
            while length > (1 + reserved_blocks.len()) * BLOCK_BYTES {
                let Ok(block) = self.budget.try_acquire_many(BLOCK_BYTES as u32) else {
                    drop(reserved_blocks);
                    drop(bytes);
                    discard_chunks(chunks).await;
                    let message = "too many large bodies are arriving; try again shortly";
                    return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
                };
                reserved_blocks.push(block);
            }
            bytes.extend_from_slice(&chunk);
        }
        if length > MAX_BYTES {
            return Err(too_large());
        }
        Ok(bytes)
    }
}

/// Refuses a body by its `Content-Length`, if reading it would not help the client.
fn check_declared_length(headers: &HeaderMap) -> Result<(), ApiError> {
    // A client that sends `Expect` waits for the reply before it sends its body.
    let max_length = if lowercase_header(headers, EXPECT).is_empty() {
        MAX_DISCARDED_BYTES
    } else {
        MAX_BYTES
    };
    match lowercase_header(headers, CONTENT_LENGTH).parse::<usize>() {
        Ok(length) if length > max_length => Err(too_large()),
        _ => Ok(()),
    }
}

/// It is empty if there is no such header.
fn lowercase_header(headers: &HeaderMap, name: HeaderName) -> String {
    let Some(value) = headers.get(name) else {
        return String::new();
    };
    let text = String::from_utf8_lossy(value.as_bytes());
    text.trim().to_ascii_lowercase()
}

fn too_large() -> ApiError {
    let max_mib = MAX_BYTES >> 20;
    let message = format!("the body is larger than {max_mib} MiB; split the request");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

/// Reads a refused request's body without keeping it, so that its client gets to read the reply.
pub(crate) async fn discard(request: Request) {
    if request.headers().contains_key(EXPECT) {
        return;
    }
    discard_chunks(request.into_body().into_data_stream()).await;
}

async fn discard_chunks(mut chunks: BodyDataStream) {
    let read_to_end = async { while let Some(Ok(_)) = chunks.next().await {} };
    tokio::time::timeout(DISCARD_TIMEOUT, read_to_end)
        .await
        .ok();
}

impl RawBody {
    fn is_compressed(&self) -> bool {
        !matches!(self.encoding.as_str(), "" | "identity")
    }

    /// A bound on its size once it is decompressed.
    pub fn max_bytes(&self) -> usize {
        if self.is_compressed() {
            MAX_BYTES
        } else {
            self.bytes.len()
        }
    }

    pub fn parse(self) -> Result<Json, ApiError> {
        let bytes = if self.is_compressed() {
            self.decompress()?
        } else {
            self.bytes
        };
        if bytes.len() > MAX_BYTES {
            return Err(too_large());
        }
        if let Some(content_type) = &self.multipart_type {
            return Ok(multipart::parse(content_type, bytes)?);
        }
        let text = std::str::from_utf8(&bytes).map_err(|error| {
            let offset = error.valid_up_to();
            Error::input(format!("the body is not UTF-8, from byte {offset}"))
        })?;
        Ok(Json::parse(text)?)
    }

    fn decompress(&self) -> Result<Vec<u8>, ApiError> {
        let encoding = self.encoding.as_str();
        let decompressed = match encoding {
            "gzip" => read_bounded(flate2::read::MultiGzDecoder::new(&self.bytes[..])),
            "zstd" => decompress_zstd(&self.bytes),
            _ => {
                let message = format!(
                    "Content-Encoding {encoding:?} is not implemented; use zstd, gzip or none"
                );
                return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
            }
        };
        decompressed.map_err(|error| {
            let message = format!("the body is not whole {encoding} ({error})");
            ApiError::new(StatusCode::BAD_REQUEST, message)
        })
    }
}

fn decompress_zstd(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut decoder = zstd::Decoder::with_buffer(bytes)?;
    decoder.window_log_max(MAX_WINDOW_LOG)?;
    read_bounded(decoder)
}

/// Stops one byte past the limit, which is enough to tell that the body is too large.
fn read_bounded(decoder: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
