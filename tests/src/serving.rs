//! What the server answers, over plain sockets. `tests/clients` has the real clients and the load.

use std::io::Write;

use flate2::write::GzEncoder;
use furcate_bench::{DecodeOptions, Remote};
use furcate_core::Tokenizer;
use furcate_core::toy::ToyModel;
use furcate_engine::{
    Chat, Engine, EngineOptions, Example, GenerateRequest, Message, Question, Request, Strategy,
};
use furcate_report::Report;
use furcate_report::decode::DecodeReport;
use furcate_server::{ServeOptions, axum};
use serde_json::json;

use crate::support::http::{Response, TestServer, question_about, send};
use crate::support::*;

const MAX_BODY_BYTES: usize = 16 << 20;

/// A chat request of one message, with further `members`.
fn chat_with(members: &str) -> String {
    format!(r#"{{"messages": [{{"role": "user", "content": "a"}}], {members}}}"#)
}

#[test]
fn bad_input_is_refused_in_the_routes_own_format() {
    let server = TestServer::start(&open("qwen3"), |_| {});
    let mut transcript = String::new();
    let mut post = |route: &str, body: &[u8]| {
        let response = server.call(&format!("POST /v1/{route}"), body);
        transcript += &format!("{} {}\n", response.status, response.body);
    };

    let too_long = "x y ".repeat(3000);
    let far_too_long = "x y ".repeat(300_000);
    let long_prompt = json!({"prompt": too_long, "stream": true});
    let long_chat = json!({"messages": [{"role": "user", "content": far_too_long}]});
    let unsupported_schema =
        r#""response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}"#;
    let image = r#"{"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}"#;
    let requests: [(&str, &str); 27] = [
        ("systemone", r#"{"state": "a", "#),
        ("systemone", r#"{"state": 1, "questions": {}}"#),
        ("systemone", &"[".repeat(100_000)),
        ("systemone", &question_about(&too_long).to_string()),
        ("systemone", &question_about(&far_too_long).to_string()),
        ("systemone", r#"{"state": "a", "videos": {}}"#),
        ("completions", "[]"),
        ("completions", r#"{"prompt": ""}"#),
        ("completions", r#"{"prompt": [[1], [99999]]}"#),
        ("completions", &long_prompt.to_string()),
        ("completions", r#"{"prompt": "a", "max_tokens": 0}"#),
        ("completions", r#"{"prompt": "a", "logprobs": true}"#),
        ("completions", r#"{"prompt": "a", "best_of": 2}"#),
        ("completions", r#"{"prompt": "a", "n": 0}"#),
        ("chat/completions", &chat_with(r#""temperature": "hot""#)),
        ("chat/completions", &chat_with(r#""top_logprobs": 2"#)),
        ("chat/completions", &chat_with(unsupported_schema)),
        (
            "chat/completions",
            &chat_with(r#""tools": [{"name": "a"}]"#),
        ),
        (
            "chat/completions",
            &chat_with(r#""logit_bias": {"99999": 1}"#),
        ),
        (
            "responses",
            r#"{"input": "a", "previous_response_id": "b"}"#,
        ),
        ("responses", r#"{"input": [{"type": "computer_call"}]}"#),
        ("responses", r#"{"input": "a", "max_output_tokens": 0}"#),
        (
            "chat/completions",
            &chat_with(r#""continue_final_message": true"#),
        ),
        ("chat/completions", image),
        ("chat/completions", &long_chat.to_string()),
        ("audio", "{}"),
        ("models", "{}"),
    ];
    for (route, body) in requests {
        post(route, body.as_bytes());
    }

    let too_large = vec![b' '; MAX_BODY_BYTES + 1];
    let encoded_bodies: [(&str, &[u8]); 5] = [
        ("identity", &too_large),
        ("zstd", &zstd::encode_all(&too_large[..], 1).unwrap()),
        ("zstd", b"{}"),
        ("br", b"{}"),
        ("identity", b"\"\xff\""),
    ];
    for (encoding, body) in encoded_bodies {
        post(&format!("systemone\nContent-Encoding: {encoding}"), body);
    }
    insta::assert_snapshot!(transcript);
}

#[test]
fn a_gzipped_body_with_harmless_extras_is_accepted() {
    let server = TestServer::start(&open("qwen3"), |_| {});
    let body =
        chat_with(r#""max_tokens": 1, "seed": -1, "tools": [], "user": "u", "suffix": null"#);
    let mut gzip = GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(body.as_bytes()).unwrap();
    let head = "POST /v1/chat/completions\nContent-Encoding: gzip";
    assert_eq!(server.call(head, gzip.finish().unwrap()).status, 200);
}

#[test]
fn heads_and_an_adapter_answer_as_in_the_library() {
    let is_even = Question::noul("even", "Is it even?");
    let questions = [is_even, Question::noul("q", "Is it broken?")];
    let example = |number: usize| Example::new(number.to_string(), [Some(number % 2)]);
    let examples = Vec::from_iter((0..20).map(example));
    let engine = open_with_lora();
    let fitted = engine.fit_heads(&questions[..1], &examples, &mut |_| {});
    let engine = engine.with_heads(fitted.unwrap().heads).unwrap();

    let request = Request::new("42", questions);
    let reply = decide(&engine.without_cache(), &request, Strategy::Shared).unwrap();
    assert!(reply.answers[0].fitted);
    let mut expected = serde_json::to_value(reply).unwrap();
    expected["model"] = json!("qwen3.5");

    let mut body = question_about("42");
    body["questions"]["even"] = json!({"type": "noul", "instructions": "Is it even?"});
    let server = TestServer::start(&engine, |_| {});
    assert_eq!(server.post_json("/v1/systemone", &body), expected);
}

#[test]
fn echo_lists_the_prompt_and_one_token_even_an_end_token_and_keeps_the_larger_of_two_alike() {
    const TEMPERATURE: f32 = 99.0;
    const ALTERNATIVES: usize = 20;
    let engine = open("qwen3");
    let prompt = vec![5, 6, 7];
    let end_token = engine.checkpoint().end_tokens()[0];
    let ends_at_once = |&seed: &u64| {
        let request = GenerateRequest::prompt(prompt.clone())
            .with_max_tokens(1)
            .with_temperature(TEMPERATURE)
            .with_seed(seed);
        complete(&engine, request).unwrap().tokens == [end_token]
    };
    let seed = (0..).find(ends_at_once).unwrap();

    let server = TestServer::start(&engine, |_| {});
    for (max_tokens, finish_reason) in [(1, "stop"), (0, "length")] {
        let body = json!({
            "prompt": prompt, "echo": true, "logprobs": ALTERNATIVES,
            "max_tokens": max_tokens, "seed": seed, "temperature": TEMPERATURE,
        });
        let choice = &server.post_json("/v1/completions", &body)["choices"][0];
        assert_eq!(choice["finish_reason"], finish_reason);
        let log_probs = choice["logprobs"]["token_logprobs"].as_array().unwrap();
        assert_eq!(log_probs.len(), prompt.len() + max_tokens);
        assert!(log_probs[0].is_null(), "{choice}");
        let of_prompt: Vec<f32> = numbers(&log_probs[1..prompt.len()].into());
        assert_eq!(of_prompt, token_log_probs(&engine, &prompt));

        // Alternatives are keyed by their text, and some tokens have the same text.
        let alternatives = choice["logprobs"]["top_logprobs"][1].as_object().unwrap();
        let top: Vec<f32> = numbers(&alternatives.values().cloned().collect());
        assert!(top.len() < ALTERNATIVES, "{top:?}");
        assert!(top.is_sorted_by(|a, b| a >= b), "{top:?}");
    }
}

#[test]
fn bench_decode_gets_the_same_texts_from_outside() {
    let engine = open(TRAINED);
    let greedy = sentences().remove(0);
    let mut sampled = sentences().remove(1);
    sampled.start = GenerateRequest::chat(Chat::new([Message::new("user", "Hi")])).start;
    let mut options = DecodeOptions::default();
    options.max_tokens = 12;
    options.waves = vec![3];
    options.samples = 1;
    options.prompts = vec![("greedy".into(), greedy), ("sampled".into(), sampled)];

    let server = TestServer::start(&engine, |options| options.api_key = Some("sesame".into()));
    let mut remote = Remote::new(format!("http://{}/v1/", server.address()));
    let without_key = furcate_bench::decode_remote(&remote, &options, &mut |_| Ok(()));
    assert_fails_with(without_key, "status 401");

    remote.api_key = Some("sesame".into());
    let outside = furcate_bench::decode_remote(&remote, &options, &mut |_| Ok(())).unwrap();
    let inside = furcate_bench::decode(&engine, &options, &mut |_| Ok(())).unwrap();
    assert!(outside.is_exact());
    assert!(outside.to_text().contains("the server at http://127.0.0.1"));
    let texts = |report: DecodeReport| {
        let requests = report.requests.into_iter();
        Vec::from_iter(requests.map(|run| (run.tag, run.completion_tokens, run.text_sha)))
    };
    assert_eq!(texts(outside), texts(inside));
}

#[test]
fn a_model_of_ones_own_is_served_inside_an_application_of_ones_own() {
    let engine = Engine::new(
        ToyModel::default(),
        Tokenizer::bytes(),
        &EngineOptions::default(),
    );
    let mut options = ServeOptions::default();
    options.api_key = Some("sesame".into());
    let router = furcate_server::router(engine.handle(), &options).unwrap();
    let application = axum::Router::new().nest("/llm", router);

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let binding = tokio::net::TcpListener::bind("127.0.0.1:0");
    let listener = runtime.block_on(binding).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, application).into_future());

    let call = |head: &str, body: &str| Response::read(send(address, head, body));
    assert_eq!(call("GET /llm/health", "").status, 200);
    assert_eq!(call("GET /llm/metrics", "").status, 401);

    let post_with_key = |route: &str, body: &str| {
        call(
            &format!("POST /llm/v1/{route}\nAuthorization: Bearer sesame"),
            body,
        )
    };
    let answered = post_with_key("systemone", &question_about("a").to_string());
    assert!(answered.body.contains(r#""model":"toy""#));
    let completed = post_with_key("completions", r#"{"prompt": "a"}"#);
    assert!(completed.body.contains(r#""completion_tokens":16"#));
    for (route, status) in [("systemone", 422), ("nothing", 404)] {
        let refused = post_with_key(route, "{}");
        assert_eq!(refused.status, status);
        assert!(refused.body.starts_with(r#"{"detail""#), "{}", refused.body);
    }
}
