//! Requests to `/v1/systemone`, for the benchmarks that go through a server.

use std::net::{Ipv4Addr, TcpListener};

use furcate_core::random::Stream;
use furcate_core::{Error, ErrorKind, Result};
use furcate_engine::Engine;
use furcate_server::{ServeOptions, Server};
use serde_json::{Map, Value, json};

use crate::http::{Client, Remote};
use crate::workloads;

pub(crate) const ROUTE: &str = "/v1/systemone";
/// The options of every question.
pub(crate) const OPTIONS: [&str; 3] = ["sales", "returns", "billing"];
pub(crate) const WARM_UP_TEXT: &str = "A text.";

/// furcate's server on a free port, and a client of it. Dropping it stops the server.
pub(crate) struct LocalServer {
    pub client: Client,
    _server: Server,
}

impl LocalServer {
    pub fn start(engine: &Engine, options: &ServeOptions) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot listen on loopback: {error}"))
        })?;
        let server = Server::start(engine, listener, options)?;
        Ok(Self {
            client: Client::new(&Remote::new(format!("http://{}", server.address()))),
            _server: server,
        })
    }
}

/// Seeded words, cut after `tokens` tokens.
pub(crate) fn random_text(engine: &Engine, tokens: usize, seed: u64) -> Result<String> {
    let words = workloads::PROSE
        .split(' ')
        .chain(workloads::CHAT.split(' '));
    let vocabulary: Vec<&str> = words.collect();
    let mut random = Stream::new(seed);
    // A word is at least one token, so this many are enough.
    let words: Vec<&str> = (0..tokens)
        .map(|_| vocabulary[random.below(vocabulary.len())])
        .collect();
    let tokenizer = engine.checkpoint().tokenizer();
    let encoded = tokenizer.encode(&tokenizer.text(&words.join(" ")))?;
    tokenizer.decode(&encoded[..tokens])
}

/// A request whose questions have the ids 0, 1 and so on. Each `question_set` words them anew, so
/// that they miss the prefix cache.
pub(crate) fn request(text: &str, question_set: usize, question_count: usize) -> Value {
    let criteria = Map::from_iter(OPTIONS.map(|option| (option.to_owned(), Value::Null)));
    let mut questions = Map::new();
    for index in 0..question_count {
        let instructions = format!("{question_set}{index}: Which team?");
        let question =
            json!({"type": "choice", "instructions": instructions, "criteria": criteria});
        questions.insert(index.to_string(), question);
    }
    json!({"state": text, "questions": questions})
}
