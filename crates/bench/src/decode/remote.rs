//! The same workload on any server that speaks OpenAI's streaming format.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use furcate_core::{Chat, Error, Input, Message, Result};
use furcate_engine::{GenerateRequest, Start};
use furcate_report::decode::DecodeReport;
use serde_json::{Value, json};

use super::{DecodeOptions, Streamed, Workload, line_of_text};
use crate::http::{Client, Remote};
use crate::{Observer, Progress, machine};

const MODELS: &str = "/v1/models";

struct Caller {
    client: Client,
    model: String,
    /// Whether the server takes `ignore_eos`, which is not OpenAI's own.
    can_ignore_end: bool,
}

/// As [`decode`](super::decode), from outside. The server keeps its own settings and its cache.
pub fn decode_remote(
    remote: &Remote,
    options: &DecodeOptions,
    observer: Observer,
) -> Result<DecodeReport> {
    let workload = Workload::new(options, |text| {
        GenerateRequest::chat(Chat::new([Message::new("user", text)]))
    })?;
    let client = Client::new(remote);
    let model = match &remote.model {
        Some(model) => model.clone(),
        None => {
            let list = client.json(MODELS, &mut client.call(MODELS, None)?)?;
            list["data"][0]["id"]
                .as_str()
                .ok_or_else(|| {
                    let error = client.failed(MODELS, "it lists no model; name one");
                    error.with_detail(furcate_core::ErrorDetail::Settings(&["model"]))
                })?
                .to_owned()
        }
    };
    let mut run = machine::start("decode");
    (run.url, run.model, run.random_weights) = (
        Some(client.root.clone()),
        model.clone(),
        model.starts_with("random:"),
    );

    let (mut caller, mut warm_up) = (
        Caller {
            client,
            model,
            can_ignore_end: true,
        },
        workload.prompts[0].1.clone(),
    );
    warm_up.stop.max_tokens = 8;
    let (first, last) = match caller.stream(&warm_up, Instant::now()) {
        Ok(streamed) => streamed.times(),
        Err(_) => {
            caller.can_ignore_end = false;
            caller.stream(&warm_up, Instant::now())?.times()
        }
    };
    let (streams, steps) = workload.size();
    observer(Progress::Estimate(Duration::from_secs_f64(
        first * streams as f64 + (last - first) / 7.0 * steps as f64,
    )))?;
    workload.measure(run, observer, |requests, _| {
        let (start, caller) = (Instant::now(), &caller);
        std::thread::scope(|scope| {
            let calls = Vec::from_iter(
                requests
                    .iter()
                    .map(|request| scope.spawn(move || caller.stream(request, start))),
            );
            calls
                .into_iter()
                .map(|call| call.join().expect("a call does not panic"))
                .collect()
        })
    })
}

impl Caller {
    fn body(&self, request: &GenerateRequest) -> Result<(&'static str, Value)> {
        let (route, mut body) = match &request.start {
            Start::Prompt(Input::Text(text)) => ("/v1/completions", json!({"prompt": text})),
            Start::Prompt(Input::Tokens(tokens)) => ("/v1/completions", json!({"prompt": tokens})),
            Start::Chat(chat) => {
                let messages = chat
                    .messages
                    .iter()
                    .map(|turn| json!({"role": turn.role, "content": turn.content}));
                (
                    "/v1/chat/completions",
                    json!({"messages": Vec::from_iter(messages)}),
                )
            }
            _ => return Err(Error::input("a server cannot be given this kind of prompt")),
        };
        let sampling = &request.sampling;
        (body["model"], body["max_tokens"], body["seed"]) = (
            self.model.clone().into(),
            request.stop.max_tokens.into(),
            sampling.seed.into(),
        );
        (body["temperature"], body["top_p"]) = (sampling.temperature.into(), sampling.top_p.into());
        (body["stream"], body["stream_options"]) = (true.into(), json!({"include_usage": true}));
        if self.can_ignore_end {
            body["ignore_eos"] = true.into();
        }
        Ok((route, body))
    }

    fn stream(&self, request: &GenerateRequest, start: Instant) -> Result<Streamed> {
        let (route, body) = self.body(request)?;
        let failed = |cause: &dyn std::fmt::Display| self.client.failed(route, cause);
        let (mut text, mut times, mut finish, mut usage) =
            (String::new(), Vec::new(), None, Value::Null);
        for line in BufReader::new(
            self.client
                .call(route, Some(&body))?
                .into_body()
                .into_reader(),
        )
        .lines()
        {
            let (line, now) = (
                line.map_err(|error| failed(&error))?,
                start.elapsed().as_secs_f64(),
            );
            let Some(Ok(chunk)) = line
                .strip_prefix("data:")
                .map(serde_json::from_str::<Value>)
            else {
                continue;
            };
            if !chunk["error"].is_null() {
                return Err(failed(&chunk["error"]));
            }
            let (choice, delta) = (&chunk["choices"][0], &chunk["choices"][0]["delta"]);
            let parts = [
                &choice["text"],
                &delta["reasoning_content"],
                &delta["reasoning"],
                &delta["content"],
            ];
            let new: String = parts.into_iter().filter_map(Value::as_str).collect();
            times.extend((!new.is_empty()).then_some(now));
            text += &new;
            finish = choice["finish_reason"]
                .as_str()
                .map(str::to_owned)
                .or(finish);
            usage = if chunk["usage"].is_object() {
                chunk["usage"].clone()
            } else {
                usage
            };
        }
        let mut line = line_of_text(&text);
        line.finish = finish
            .filter(|_| !times.is_empty())
            .ok_or_else(|| failed(&"the stream had no text, or was cut off"))?;
        let count = |key: &str| {
            usage[key].as_u64().map(|count| count as usize).ok_or_else(|| {
                failed(
                    &"the stream has no usage; the server must take stream_options.include_usage",
                )
            })
        };
        (line.prompt_tokens, line.completion_tokens) =
            (count("prompt_tokens")?, count("completion_tokens")?);
        // A chunk does not say how many tokens it holds.
        let each = (line.completion_tokens as f64 - 1.0) / (times.len() - 1).max(1) as f64;
        Ok(Streamed {
            line,
            pieces: times.into_iter().map(|time| (time, each)).collect(),
        })
    }
}
