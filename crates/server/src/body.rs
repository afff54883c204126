//! A request's body: bounded in size and time, decompressed, and parsed.

use std::future::ready;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode};
use furcate_core::Error;
use furcate_core::json::{Json, MAX_BYTES};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::refusal::Refusal;

/// A body that trickles in would hold its memory for ever.
const PATIENCE: Duration = Duration::from_secs(60);
/// zstd's window, as a power of two. Its default would let a small body claim 128 MiB.
const LARGEST_WINDOW: u32 = 25;
/// What all bodies that are still arriving may take together, beyond the first bytes of each. So
/// those that are stuck cannot keep a small one out.
pub(crate) const ARRIVING_BYTES: usize = 16 * MAX_BYTES;
const UNCOUNTED_BYTES: usize = 256 << 10;

pub(crate) struct Received {
    bytes: Vec<u8>,
    encoding: String,
}

fn too_large() -> Refusal {
    Refusal::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!(
            "the body is larger than {} MiB; split the request",
            MAX_BYTES >> 20
        ),
    )
}

/// `budget` has a permit for each of [`ARRIVING_BYTES`].
pub(crate) async fn receive(
    request: Request,
    budget: &Arc<Semaphore>,
) -> Result<Received, Refusal> {
    let (Parts { headers, .. }, body) = request.into_parts();
    let header = |name: HeaderName| {
        let value = headers
            .get(name)
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        value.unwrap_or_default().trim().to_ascii_lowercase()
    };
    let (encoding, is_multipart) = (
        header(CONTENT_ENCODING),
        header(CONTENT_TYPE).starts_with("multipart/"),
    );
    // A client that is still sending may miss the reply, so a body is read to its end, within reason.
    let most_read = if header(EXPECT).is_empty() {
        4 * MAX_BYTES
    } else {
        MAX_BYTES
    };
    if header(CONTENT_LENGTH)
        .parse()
        .is_ok_and(|length: usize| length > most_read)
    {
        return Err(too_large());
    }
    let (mut chunks, mut bytes, mut length) = (body.into_data_stream(), Vec::new(), 0);
    let mut reserved: Vec<OwnedSemaphorePermit> = Vec::new();
    let read = tokio::time::timeout(PATIENCE, async {
        while length <= 4 * MAX_BYTES
            && let Some(chunk) = chunks.next().await
        {
            let chunk =
                chunk.map_err(|_| Refusal::new(StatusCode::BAD_REQUEST, "the body is cut off"))?;
            length += chunk.len();
            if length > MAX_BYTES {
                continue;
            }
            // Room is taken in steps, each as large as the part that is not counted.
            while length > (reserved.len() + 1) * UNCOUNTED_BYTES {
                let step = budget
                    .clone()
                    .try_acquire_many_owned(UNCOUNTED_BYTES as u32);
                let busy = "too many large bodies are arriving; try again shortly";
                reserved.push(step.map_err(|_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, busy))?);
            }
            bytes.extend_from_slice(&chunk);
        }
        if length > MAX_BYTES {
            Err(too_large())
        } else {
            Ok(())
        }
    });
    read.await.map_err(|_| {
        Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body did not arrive within a minute",
        )
    })??;
    if is_multipart {
        return Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "attached assets are not implemented; send JSON with text only",
        ));
    }
    Ok(Received { bytes, encoding })
}

/// Refuses a request without keeping its body. A client that is still sending would miss the reply.
pub(crate) async fn refuse(request: Request, status: StatusCode, message: &str) -> Refusal {
    if !request.headers().contains_key(EXPECT) {
        let discarded = request
            .into_body()
            .into_data_stream()
            .take_while(|chunk| ready(chunk.is_ok()))
            .count();
        tokio::time::timeout(Duration::from_secs(2), discarded)
            .await
            .ok();
    }
    Refusal::new(status, message)
}

impl Received {
    /// The most bytes that it can have once it is decompressed.
    pub fn most_bytes(&self) -> usize {
        if matches!(&self.encoding[..], "" | "identity") {
            self.bytes.len()
        } else {
            MAX_BYTES
        }
    }

    pub fn parse(self) -> Result<Json, Refusal> {
        let Self { bytes, encoding } = self;
        let inflated = match &encoding[..] {
            "" | "identity" => Ok(bytes),
            "gzip" => inflate(flate2::read::MultiGzDecoder::new(&bytes[..])),
            "zstd" => zstd::Decoder::with_buffer(&bytes[..]).and_then(|mut decoder| {
                decoder
                    .window_log_max(LARGEST_WINDOW)
                    .and_then(|()| inflate(decoder))
            }),
            other => {
                let message = format!(
                    "Content-Encoding {other:?} is not implemented; use zstd, gzip or none"
                );
                return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
            }
        };
        let bytes = inflated.map_err(|error| {
            Refusal::new(
                StatusCode::BAD_REQUEST,
                format!("the body is not whole {encoding} ({error})"),
            )
        })?;
        if bytes.len() > MAX_BYTES {
            return Err(too_large());
        }
        let text = std::str::from_utf8(&bytes).map_err(|error| {
            Error::input(format!(
                "the body is not UTF-8, from byte {}",
                error.valid_up_to()
            ))
        })?;
        Ok(Json::parse(text)?)
    }
}

fn inflate(decoder: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map(|_| bytes)
}
