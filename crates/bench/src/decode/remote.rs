//! Runs the workload of `bench decode` on any server that speaks OpenAI's streaming format.
//!
//! Servers differ in what else they put in a chunk, so replies are read loosely, as plain JSON.

use std::io::{BufRead, BufReader};
use std::thread;
use std::time::{Duration, Instant};

use furcate_core::{Chat, Error, ErrorDetail, Message, Result};
use furcate_engine::{GenerateRequest, Start};
use furcate_report::decode::DecodeReport;
use serde_json::{Value, json};

use super::workload::{Arrival, DecodeOptions, Streamed, Workload, line_with_text};
use crate::http::{Client, Remote};
use crate::machine;
use crate::progress::{Observer, Progress};

const MODELS_ROUTE: &str = "/v1/models";
const WARM_UP_TOKENS: usize = 8;

struct RemoteModel {
    client: Client,
    name: String,
    /// Whether the server takes `ignore_eos`, which is not OpenAI's own.
    takes_ignore_eos: bool,
}

/// What has come of one stream so far.
#[derive(Default)]
struct Received {
    text: String,
    /// When each chunk with text came.
    arrival_seconds: Vec<f64>,
    finish_reason: Option<String>,
    usage: Value,
}

/// As [`decode`](crate::decode), from outside. The server keeps its own settings and its cache.
pub fn decode_remote(
    remote: &Remote,
    options: &DecodeOptions,
    observer: Observer,
) -> Result<DecodeReport> {
    let as_chat = |text: &str| GenerateRequest::chat(Chat::new([Message::new("user", text)]));
    let workload = Workload::new(options, &as_chat)?;
    let mut model = RemoteModel::find(remote)?;
    let mut run = machine::describe_host("decode");
    run.url = Some(model.client.root.clone());
    run.model = model.name.clone();
    run.random_weights = model.name.starts_with("random:");

    let warm_up = model.warm_up(&workload.prompts[0].request)?;
    let prefill_seconds = warm_up.first_token_seconds();
    let step_seconds =
        (warm_up.last_token_seconds() - prefill_seconds) / (WARM_UP_TOKENS - 1) as f64;
    let total_seconds = prefill_seconds * workload.request_count() as f64
        + step_seconds * workload.decode_steps() as f64;
    observer(Progress::Estimate(Duration::from_secs_f64(total_seconds)))?;
    workload.measure(run, observer, &|requests, _| model.run_wave(requests))
}

impl RemoteModel {
    fn find(remote: &Remote) -> Result<Self> {
        let client = Client::new(remote);
        let name = match &remote.model {
            Some(name) => name.clone(),
            None => first_listed_model(&client)?,
        };
        Ok(Self {
            client,
            name,
            takes_ignore_eos: true,
        })
    }

    /// Also finds out whether the server takes `ignore_eos`.
    fn warm_up(&mut self, request: &GenerateRequest) -> Result<Streamed> {
        let request = request.clone().with_max_tokens(WARM_UP_TOKENS);
        if let Ok(streamed) = self.stream(&request, Instant::now()) {
            return Ok(streamed);
        }
        self.takes_ignore_eos = false;
        self.stream(&request, Instant::now())
    }

    /// Each request has a thread and a connection.
    fn run_wave(&self, requests: &[&GenerateRequest]) -> Result<Vec<Streamed>> {
        let start = Instant::now();
        thread::scope(|scope| {
            let mut calls = Vec::new();
            for request in requests {
                calls.push(scope.spawn(move || self.stream(request, start)));
            }
            let results = calls
                .into_iter()
                .map(|call| call.join().expect("a call does not panic"));
            results.collect()
        })
    }

    fn route_and_body(&self, request: &GenerateRequest) -> Result<(&'static str, Value)> {
        let (route, mut body) = match &request.start {
            Start::Prompt(prompt) => ("/v1/completions", json!({"prompt": prompt})),
            Start::Chat(chat) => {
                let as_json = |turn: &Message| json!({"role": turn.role, "content": turn.content});
                let messages: Value = chat.messages.iter().map(as_json).collect();
                ("/v1/chat/completions", json!({"messages": messages}))
            }
            _ => return Err(Error::input("a server cannot be given this kind of prompt")),
        };
        body["model"] = self.name.clone().into();
        body["max_tokens"] = request.stop.max_tokens.into();
        body["seed"] = request.sampling.seed.into();
        body["temperature"] = request.sampling.temperature.into();
        body["top_p"] = request.sampling.top_p.into();
        body["stream"] = true.into();
        body["stream_options"] = json!({"include_usage": true});
        if self.takes_ignore_eos {
            body["ignore_eos"] = true.into();
        }
        Ok((route, body))
    }

    fn stream(&self, request: &GenerateRequest, start: Instant) -> Result<Streamed> {
        let (route, body) = self.route_and_body(request)?;
        let response = self.client.post(route, &body)?;
        let mut received = Received::default();
        for line in BufReader::new(response.into_body().into_reader()).lines() {
            let line = line.map_err(|error| self.client.error(route, &error))?;
            let seconds = start.elapsed().as_secs_f64();
            if let Some(data) = line.strip_prefix("data:")
                && let Ok(chunk) = serde_json::from_str::<Value>(data)
            {
                if !chunk["error"].is_null() {
                    return Err(self.client.error(route, &chunk["error"]));
                }
                received.add(&chunk, seconds);
            }
        }
        received
            .finish()
            .map_err(|cause| self.client.error(route, &cause))
    }
}

fn first_listed_model(client: &Client) -> Result<String> {
    let list = client.read_json(MODELS_ROUTE, &mut client.get(MODELS_ROUTE)?)?;
    let Some(name) = list["data"][0]["id"].as_str() else {
        let error = client.error(MODELS_ROUTE, &"it lists no model; name one");
        return Err(error.with_detail(ErrorDetail::Settings(&["model"])));
    };
    Ok(name.to_owned())
}

impl Received {
    fn add(&mut self, chunk: &Value, seconds: f64) {
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        let fields = [
            &choice["text"],
            &delta["reasoning_content"],
            &delta["reasoning"],
            &delta["content"],
        ];
        let new_text: String = fields.into_iter().filter_map(Value::as_str).collect();
        if !new_text.is_empty() {
            self.text += &new_text;
            self.arrival_seconds.push(seconds);
        }
        if let Some(reason) = choice["finish_reason"].as_str() {
            self.finish_reason = Some(reason.to_owned());
        }
        if chunk["usage"].is_object() {
            self.usage = chunk["usage"].clone();
        }
    }

    /// The error says what the stream lacks.
    fn finish(self) -> Result<Streamed, &'static str> {
        let mut line = line_with_text(&self.text);
        match &self.finish_reason {
            Some(reason) if !self.text.is_empty() => line.finish = reason.clone(),
            _ => return Err("the stream had no text, or was cut off"),
        }
        line.prompt_tokens = self.token_count("prompt_tokens")?;
        line.completion_tokens = self.token_count("completion_tokens")?;
        // A chunk does not say how many tokens it holds, so those after the first are spread evenly.
        let later_chunks = (self.arrival_seconds.len() - 1).max(1);
        let tokens = (line.completion_tokens as f64 - 1.0) / later_chunks as f64;
        let arrivals = self
            .arrival_seconds
            .iter()
            .map(|&seconds| Arrival { seconds, tokens });
        Ok(Streamed {
            line,
            arrivals: arrivals.collect(),
        })
    }

    fn token_count(&self, key: &str) -> Result<usize, &'static str> {
        match self.usage[key].as_u64() {
            Some(count) => Ok(count as usize),
            None => {
                Err("the stream has no usage; the server must take stream_options.include_usage")
            }
        }
    }
}
