//! Whether a reply is streamed, as all of OpenAI's routes say it.

use serde::Deserialize;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct Streaming {
    pub stream: bool,
    pub stream_options: StreamOptions,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct StreamOptions {
    /// Whether a last chunk has the usage.
    pub include_usage: bool,
}
