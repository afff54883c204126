//! How a server is configured, and what it tells an observer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use furcate_engine::{DecideOptions, GenerateOptions, Sampling, TaskContext};

type Observer = Arc<dyn Fn(&Served) + Send + Sync>;

/// How a [`Server`](crate::Server) answers. The engine's own limits say how much runs at once.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServeOptions {
    /// What `Authorization: Bearer` or `x-api-key` must hold, on every route but `/health`, the page and `/openapi.json`.
    pub api_key: Option<String>,
    /// The origins whose pages may call the server. `*` is any. Other pages are refused.
    pub cors_origins: Vec<String>,
    /// The names that a server on loopback answers to, besides `localhost` and any address.
    pub allowed_hosts: Vec<String>,
    /// The limit on the bytes of all replies that wait for their clients to read them. Past it,
    /// the replies of stalled clients are dropped.
    pub unread_bytes: usize,
    /// The limit on the requests that wait or run, for each model. Further ones get 429.
    pub queue: usize,
    /// The limit on the tokens of a chat's reply, where the request names none. By default only
    /// the context and the memory limit it.
    pub chat_max_tokens: usize,
    /// The sampling settings that a request does not give. By default the temperature is one, as
    /// in OpenAI's API. A seed here is ignored.
    pub sampling: Sampling,
    /// Whether chats sample as the checkpoint says, while `sampling` is left at its default.
    pub checkpoint_sampling: bool,
    /// The memory for responses that later requests may refer to. Zero stores none.
    pub stored_bytes: usize,
    /// A stream that has nothing to say for this long sends an empty event.
    pub max_silence: Duration,
    /// Leaves a chat's reasoning in `content`, with its tags, instead of in `reasoning_content`.
    pub inline_reasoning: bool,
    /// How long stopping waits for the requests under way.
    pub grace: Duration,
    /// The prompts of `/v1/systemone` and `/v1/decisions`.
    pub decide: DecideOptions,
    /// Scheduling and speculation, for [`Server::start`](crate::Server::start).
    pub generate: GenerateOptions,
    pub(crate) observer: Option<Observer>,
}

/// One request that got its status. It holds nothing that the client wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Served<'a> {
    /// The route, or `other`.
    pub route: &'a str,
    /// The HTTP status.
    pub status: u16,
    /// The time to the reply's start.
    pub elapsed: Duration,
}

impl ServeOptions {
    /// Calls `observer` for each request, as for a log.
    pub fn on_request(&mut self, observer: impl Fn(&Served) + Send + Sync + 'static) {
        self.observer = Some(Arc::new(observer));
    }

    /// The sampling settings that a chat does not give.
    pub(crate) fn chat_sampling<'a>(&'a self, context: &'a TaskContext) -> &'a Sampling {
        match context.checkpoint_sampling() {
            Some(sampling) if self.checkpoint_sampling && self.sampling == openai_sampling() => {
                sampling
            }
            _ => &self.sampling,
        }
    }
}

fn openai_sampling() -> Sampling {
    let mut sampling = Sampling::default();
    sampling.temperature = 1.0;
    sampling
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self {
            api_key: None,
            cors_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            unread_bytes: 256 << 20,
            queue: 256,
            chat_max_tokens: usize::MAX,
            sampling: openai_sampling(),
            checkpoint_sampling: true,
            stored_bytes: 128_000_000,
            max_silence: Duration::from_secs(5),
            inline_reasoning: false,
            grace: Duration::from_secs(30),
            decide: DecideOptions::default(),
            generate: GenerateOptions::default(),
            observer: None,
        }
    }
}

/// Leaves the key out.
impl fmt::Debug for ServeOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServeOptions")
            .field("cors_origins", &self.cors_origins)
            .field("queue", &self.queue)
            .field("generate", &self.generate)
            .finish_non_exhaustive()
    }
}
