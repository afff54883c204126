//! The server's queue, when clients are many, slow or gone, and when a forward pass fails.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::http::{Response, TestServer, question_about};
use crate::support::*;

fn server_with_one_place() -> TestServer {
    TestServer::start(&open("qwen3"), |options| options.queue = 1)
}

#[track_caller]
fn assert_has_a_free_place(server: &TestServer) {
    let reply = server.post_json("/v1/systemone", &question_about("a"));
    assert!(reply["answers"].is_object(), "{reply}");
}

#[test]
fn a_full_queue_says_when_to_retry_and_a_client_that_leaves_frees_its_place() {
    const CHOICES: usize = 40;
    let server = server_with_one_place();
    let slow = json!({
        "prompt": "a", "max_tokens": 2000, "ignore_eos": true, "n": CHOICES, "logprobs": 20,
    });
    let first_client = server.send("POST /v1/completions", slow.to_string());
    server.wait_for_metric("passes_total", |passes| passes >= 1);

    // The refusal must reach a client that is still sending a large body.
    let refused = server.call("POST /v1/systemone", vec![b' '; 12 << 20]);
    assert_eq!(refused.status, 429);
    assert!(
        refused.headers.contains("retry-after: 1"),
        "{}",
        refused.headers
    );

    drop(first_client);
    server.wait_for_metric("cancelled_total", |cancelled| cancelled >= CHOICES);
    assert_has_a_free_place(&server);
}

#[test]
fn a_retry_goes_on_from_the_last_chunk_and_a_long_text_holds_up_no_short_one() {
    const HEAD_START: usize = 100;
    let server = TestServer::start(&with_pass_tokens(&open("qwen3.5"), 1), |_| {});
    let long = question_about(&"lamp ".repeat(1500));
    let first_client = server.send("POST /v1/systemone", long.to_string());
    server.wait_for_metric("passes_total", |passes| passes >= HEAD_START);

    let short = json!({"prompt": "lamp ".repeat(20), "max_tokens": 2});
    assert!(server.post_json("/v1/completions", &short)["choices"].is_array());

    drop(first_client);
    server.wait_for_metric("cancelled_total", |cancelled| cancelled >= 1);
    let usage = &server.post_json("/v1/systemone", &long)["usage"];
    let computed_tokens = usage["x_computed_tokens"].as_u64().unwrap();
    let input_tokens = usage["input_tokens"].as_u64().unwrap();
    assert!(
        computed_tokens + HEAD_START as u64 <= input_tokens,
        "{usage}"
    );
}

#[test]
fn a_reader_that_stalls_holds_no_place_and_loses_nothing_and_stopping_waits_for_it() {
    const CHOICES: usize = 8;
    const TOKENS: usize = 1000;
    let server = server_with_one_place();
    let request = json!({
        "prompt": "a", "max_tokens": TOKENS, "n": CHOICES,
        "ignore_eos": true, "stream": true, "logprobs": 20,
    });
    let stalled = server.send("POST /v1/completions", request.to_string());
    server.wait_for_metric("generated_tokens_total", |tokens| {
        tokens >= CHOICES * TOKENS
    });
    server.wait_for_metric("requests_in_flight", |requests| requests == 0);
    assert_has_a_free_place(&server);

    let stopping = std::thread::spawn(|| server.stop());
    let body = Response::read(stalled).body;
    assert_eq!(body.matches(r#""finish_reason":"length""#).count(), CHOICES);
    assert!(body.ends_with("data: [DONE]\n\n"));
    stopping.join().unwrap();
}

/// The events of a streamed completion, joined.
#[derive(Debug, Default, PartialEq)]
struct Streamed {
    text: String,
    log_probs: Vec<Value>,
}

impl Streamed {
    fn read(stream: TcpStream) -> Self {
        let mut streamed = Self::default();
        let body = Response::read(stream).body;
        let events = body.lines().filter_map(|line| line.strip_prefix("data: "));
        for event in events.filter(|&event| event != "[DONE]") {
            let chunk: Value = serde_json::from_str(event).unwrap();
            let choice = &chunk["choices"][0];
            streamed.text += choice["text"].as_str().unwrap();
            if let Some(log_probs) = choice["logprobs"]["token_logprobs"].as_array() {
                streamed.log_probs.extend_from_slice(log_probs);
            }
        }
        streamed
    }
}

#[test]
fn a_request_that_breaks_a_pass_fails_alone() {
    const NAN_TOKEN: usize = 9;
    const TOKENS: usize = 600;
    let folder = copy_with_nan_embedding("llama", NAN_TOKEN);
    let server = TestServer::start(&open(&folder), |_| {});
    let request = json!({
        "prompt": [1], "max_tokens": TOKENS, "temperature": 0,
        "ignore_eos": true, "stream": true, "logprobs": 1,
    });
    let innocent = server.send("POST /v1/completions", request.to_string());
    server.wait_for_metric("generated_tokens_total", |tokens| tokens >= 5);

    let poisoned = json!({"prompt": [NAN_TOKEN]});
    let failed = server.call("POST /v1/completions", poisoned.to_string());
    assert_eq!(failed.status, 500);
    assert!(failed.body.contains("not finite"), "{}", failed.body);

    let found = Streamed::read(innocent);
    let generated = server.metric("generated_tokens_total");
    assert_eq!(generated, TOKENS, "the innocent request started again");
    let alone = server.send("POST /v1/completions", request.to_string());
    assert_eq!(found, Streamed::read(alone));
}

#[test]
fn a_half_sent_body_holds_no_place() {
    let server = server_with_one_place();
    let mut stuck = TcpStream::connect(server.address()).unwrap();
    let head = "POST /v1/systemone HTTP/1.1\r\nContent-Length: 99\r\nExpect: 100-continue\r\n\r\n";
    stuck.write_all(head.as_bytes()).unwrap();
    // The server sends this once it waits for the body.
    stuck.read_exact(&mut [0; "HTTP/1.1 100".len()]).unwrap();
    assert_has_a_free_place(&server);
}

#[test]
fn unread_replies_are_dropped_once_they_pass_their_bound() {
    const MAX_UNREAD_BYTES: usize = 100_000;
    let server = TestServer::start(&open("qwen3"), |options| {
        options.unread_bytes = MAX_UNREAD_BYTES;
    });
    // The reply echoes far more than a socket's buffers hold.
    let request = json!({
        "prompt": "lamp ".repeat(800), "echo": true, "logprobs": 20, "max_tokens": 0, "n": 64,
    });
    let mut stalled = server.send("POST /v1/completions", request.to_string());
    server.wait_for_metric("unread_bytes", |bytes| bytes > MAX_UNREAD_BYTES);
    server.wait_for_metric("unread_bytes", |bytes| bytes <= MAX_UNREAD_BYTES);

    // The server may reset the connection, so reading may end with an error.
    let mut received = Vec::new();
    stalled.read_to_end(&mut received).ok();
    let body = received.split(|&byte| byte == b'\n').next_back().unwrap();
    assert!(
        serde_json::from_slice::<Value>(body).is_err(),
        "it is whole"
    );
}
