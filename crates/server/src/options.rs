//! How a server is configured, and what it tells an observer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use furcate_engine::{DecideOptions, GenerateOptions, Sampling};

type Observer = Arc<dyn Fn(&Served) + Send + Sync>;

/// How a [`Server`](crate::Server) answers. The engine's own limits say how much runs at once.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServeOptions {
    /// What `Authorization: Bearer` must hold, on every route but `/health`.
    pub api_key: Option<String>,
    /// The origins whose pages may call the server. `*` is any. Other pages are refused.
    pub cors_origins: Vec<String>,
    /// The names that a server on loopback answers to, besides `localhost` and any address.
    pub allowed_hosts: Vec<String>,
    /// The limit on the bytes of all replies that wait for their clients to read them. Past it,
    /// the replies of stalled clients are dropped.
    pub unread_bytes: usize,
    /// The limit on the requests that wait or run. Further ones get 429.
    pub queue: usize,
    /// The limit on the tokens of a chat's reply, where the request names none.
    pub chat_max_tokens: usize,
    /// The sampling settings that a request does not give. By default the temperature is one, as
    /// in OpenAI's API. A seed here is ignored.
    pub sampling: Sampling,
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
}

impl Default for ServeOptions {
    fn default() -> Self {
        let mut sampling = Sampling::default();
        sampling.temperature = 1.0;
        Self {
            api_key: None,
            cors_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            unread_bytes: 256 << 20,
            queue: 256,
            chat_max_tokens: 4096,
            sampling,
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
