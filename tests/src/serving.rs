//! The server, over plain sockets. `tests/clients` has the real clients and the load.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use furcate_bench::{DecodeOptions, Remote};
use furcate_engine::{Engine, Example, Question, Request, Strategy};
use furcate_report::Report;
use furcate_server::{ServeOptions, Server};
use serde_json::{Value, json};

use crate::support::*;

const ENDLESS: &str =
    r#"{"prompt": "a", "max_tokens": 2000, "ignore_eos": true, "stream": true, "logprobs": 20}"#;

struct Served(Server);

impl Served {
    fn new(engine: &Engine, change: impl FnOnce(&mut ServeOptions)) -> Self {
        let mut options = ServeOptions::default();
        change(&mut options);
        Self(Server::start(engine, TcpListener::bind("127.0.0.1:0").unwrap(), &options).unwrap())
    }

    /// `head` is the method, the route and any headers, a line each.
    fn send(&self, head: &str, body: impl AsRef<[u8]>) -> TcpStream {
        send(self.0.address(), head, body.as_ref())
    }

    fn call(&self, head: &str, body: impl AsRef<[u8]>) -> Reply {
        Reply::read(self.send(head, body))
    }

    fn post(&self, route: &str, body: &Value) -> Value {
        serde_json::from_str(&self.call(&format!("POST {route}"), body.to_string()).body).unwrap()
    }

    fn metric(&self, name: &str) -> usize {
        let page = self.call("GET /metrics", "").body;
        page.lines()
            .find_map(|line| line.strip_prefix(&format!("furcate_{name} ")))
            .unwrap()
            .parse()
            .unwrap()
    }

    #[track_caller]
    fn wait_for(&self, name: &str, least: usize) {
        let start = Instant::now();
        while self.metric(name) < least {
            assert!(
                start.elapsed() < Duration::from_secs(60),
                "{name} stays below {least}"
            );
        }
    }
}

fn send(address: SocketAddr, head: &str, body: &[u8]) -> TcpStream {
    let (line, headers) = head.split_once('\n').unwrap_or((head, "Accept: */*"));
    let head = format!(
        "{line} HTTP/1.0\n{headers}\nContent-Length: {}\n\n",
        body.len()
    )
    .replace('\n', "\r\n");
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    stream
}

struct Reply {
    status: u16,
    headers: String,
    body: String,
}

impl Reply {
    fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (headers, body) = text.split_once("\r\n\r\n").unwrap();
        Self {
            status: headers[9..12].parse().unwrap(),
            headers: headers.to_owned(),
            body: body.to_owned(),
        }
    }
}

fn questions(state: &str) -> Value {
    json!({"state": state, "questions": {"q": {"type": "noul", "instructions": "Is it broken?"}}})
}

#[test]
fn bad_input_is_refused_in_the_routes_own_format() {
    let server = Served::new(&open("qwen3"), |_| {});
    let (long, far) = ("x y ".repeat(3000), "x y ".repeat(300_000));
    let chat =
        |more: &str| format!(r#"{{"messages": [{{"role": "user", "content": "a"}}], {more}}}"#);
    let texts = [
        ("systemone", r#"{"state": "a", "#.to_owned()),
        ("systemone", r#"{"state": 1, "questions": {}}"#.into()),
        ("systemone", "[".repeat(100_000)),
        ("systemone", questions(&long).to_string()),
        ("systemone", questions(&far).to_string()),
        ("systemone", r#"{"state": "a", "assets": {}}"#.into()),
        ("completions", "[]".into()),
        ("completions", r#"{"prompt": ""}"#.into()),
        ("completions", r#"{"prompt": [[1], [99999]]}"#.into()),
        (
            "completions",
            json!({"prompt": long, "stream": true}).to_string(),
        ),
        ("completions", r#"{"prompt": "a", "max_tokens": 0}"#.into()),
        ("completions", r#"{"prompt": "a", "logprobs": true}"#.into()),
        ("completions", r#"{"prompt": "a", "best_of": 2}"#.into()),
        ("completions", r#"{"prompt": "a", "n": 0}"#.into()),
        ("chat/completions", chat(r#""temperature": "hot""#)),
        ("chat/completions", chat(r#""top_logprobs": 2"#)),
        (
            "chat/completions",
            chat(
                r#""response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}"#,
            ),
        ),
        ("chat/completions", chat(r#""tools": [{"name": "a"}]"#)),
        ("chat/completions", chat(r#""logit_bias": {"99999": 1}"#)),
        (
            "responses",
            r#"{"input": "a", "previous_response_id": "b"}"#.into(),
        ),
        (
            "responses",
            r#"{"input": [{"type": "web_search_call"}]}"#.into(),
        ),
        (
            "responses",
            r#"{"input": "a", "max_output_tokens": 0}"#.into(),
        ),
        (
            "chat/completions",
            chat(r#""continue_final_message": true"#),
        ),
        (
            "chat/completions",
            r#"{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}"#.into(),
        ),
        (
            "chat/completions",
            json!({"messages": [{"role": "user", "content": far}]}).to_string(),
        ),
        ("embeddings", "{}".into()),
        ("models", "{}".into()),
    ];
    let mut replies =
        Vec::from(texts.map(|(route, body)| server.call(&format!("POST /v1/{route}"), body)));
    let huge = vec![b' '; (16 << 20) + 1];
    let bodies = [
        ("identity", huge.clone()),
        ("zstd", zstd::encode_all(&huge[..], 1).unwrap()),
        ("zstd", b"{}".into()),
        ("br", b"{}".into()),
        ("identity", b"\"\xff\"".into()),
    ];
    replies.extend(bodies.map(|(encoding, body)| {
        server.call(
            &format!("POST /v1/systemone\nContent-Encoding: {encoding}"),
            body,
        )
    }));
    insta::assert_snapshot!(String::from_iter(
        replies
            .iter()
            .map(|reply| format!("{} {}\n", reply.status, reply.body))
    ));

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(
        chat(r#""max_tokens": 1, "seed": -1, "tools": [], "user": "u", "suffix": null"#).as_bytes(),
    )
    .unwrap();
    assert_eq!(
        server
            .call(
                "POST /v1/chat/completions\nContent-Encoding: gzip",
                gzip.finish().unwrap()
            )
            .status,
        200
    );
}

#[test]
fn a_key_guards_all_but_health_and_only_named_origins_get_cors() {
    let engine = open("qwen3");
    let server = Served::new(&engine, |options| {
        (options.api_key, options.cors_origins) =
            (Some("sesame".into()), vec!["https://a.example".into()])
    });
    let heads = [
        "/health",
        "/metrics",
        "/v1/models\nAuthorization: Bearer sesam",
        "/v1/models\nAuthorization: bearer sesame",
    ];
    assert_eq!(
        heads.map(|head| server.call(&format!("GET {head}"), "").status),
        [200, 401, 401, 200]
    );
    let allows = |server: &Served, origin: &str| {
        let head = format!(
            "OPTIONS /v1/completions\nOrigin: https://{origin}.example\nAccess-Control-Request-Method: POST"
        );
        server
            .call(&head, "")
            .headers
            .contains("access-control-allow-origin")
    };
    assert_eq!(
        [
            allows(&server, "a"),
            allows(&server, "b"),
            allows(&Served::new(&engine, |_| {}), "a")
        ],
        [true, false, false]
    );
}

#[test]
fn a_full_queue_says_when_to_retry_and_a_client_that_leaves_frees_its_place() {
    let server = Served::new(&open("qwen3"), |options| options.queue = 1);
    let first = server.send(
        "POST /v1/completions",
        ENDLESS.replace("\"stream\": true", "\"n\": 40"),
    );
    server.wait_for("passes_total", 1);
    let refused = server.call("POST /v1/systemone", vec![b' '; 12 << 20]);
    assert!(
        refused.status == 429 && refused.headers.contains("retry-after: 1"),
        "{}",
        refused.headers
    );
    drop(first);
    server.wait_for("cancelled_total", 40);
    assert!(server.post("/v1/systemone", &questions("a"))["answers"].is_object());
}

#[test]
fn a_retry_goes_on_from_the_last_chunk_and_a_long_text_holds_up_no_short_one() {
    let server = Served::new(
        &open("qwen3.5").with_limits(|limits| limits.pass_tokens = 1),
        |_| {},
    );
    let long = questions(&"lamp ".repeat(1500));
    let first = server.send("POST /v1/systemone", long.to_string());
    server.wait_for("passes_total", 100);
    assert!(
        server.post(
            "/v1/completions",
            &json!({"prompt": "lamp ".repeat(20), "max_tokens": 2})
        )["choices"]
            .is_array()
    );
    drop(first);
    server.wait_for("cancelled_total", 1);
    let usage = &server.post("/v1/systemone", &long)["usage"];
    assert!(
        usage["x_computed_tokens"].as_u64().unwrap() + 100
            <= usage["input_tokens"].as_u64().unwrap(),
        "{usage}"
    );
}

#[test]
fn a_reader_that_stalls_holds_no_place_and_loses_nothing_and_stopping_waits_for_it() {
    let server = Served::new(&open("qwen3"), |options| options.queue = 1);
    let stalled = server.send(
        "POST /v1/completions",
        ENDLESS.replace("2000", "1000, \"n\": 8"),
    );
    server.wait_for("generated_tokens_total", 8000);
    while server.metric("requests_in_flight") > 0 {}
    assert!(server.post("/v1/systemone", &questions("a"))["answers"].is_object());
    let stopping = std::thread::spawn(|| server.0.stop());
    let body = Reply::read(stalled).body;
    assert!(
        body.matches(r#""finish_reason":"length""#).count() == 8
            && body.ends_with("data: [DONE]\n\n")
    );
    stopping.join().unwrap();
}

#[test]
fn a_request_that_breaks_a_pass_fails_alone() {
    // Token 9 gets an embedding that is not finite.
    let folder = copy("llama");
    for path in std::fs::read_dir(folder.path())
        .unwrap()
        .map(|file| file.unwrap().path())
    {
        let mut bytes = std::fs::read(&path).unwrap();
        let Ok((start, header)) = safetensors::SafeTensors::read_metadata(&bytes) else {
            continue;
        };
        let Some(table) = header.info("model.embed_tokens.weight") else {
            continue;
        };
        let row = (table.data_offsets.1 - table.data_offsets.0) / table.shape[0];
        bytes[8 + start + table.data_offsets.0 + 9 * row..][..4].fill(0xff);
        std::fs::write(path, bytes).unwrap();
    }
    let server = Served::new(
        &Engine::open(folder.path().to_str().unwrap(), &options(|_| {})).unwrap(),
        |_| {},
    );
    let stream = r#"{"prompt": [1], "max_tokens": 600, "temperature": 0, "ignore_eos": true, "stream": true, "logprobs": 1}"#;
    let choices = |reply: Reply| {
        let chunks = reply
            .body
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
        let chunks = Vec::from_iter(chunks.map(|chunk| chunk["choices"][0].clone()));
        let values = chunks
            .iter()
            .filter_map(|own| own["logprobs"]["token_logprobs"].as_array())
            .flatten()
            .cloned();
        (
            String::from_iter(chunks.iter().map(|own| own["text"].as_str().unwrap())),
            Vec::from_iter(values),
        )
    };
    let innocent = server.send("POST /v1/completions", stream);
    server.wait_for("generated_tokens_total", 5);
    let broken = server.call("POST /v1/completions", r#"{"prompt": [9]}"#);
    assert!(
        broken.status == 500 && broken.body.contains("not finite"),
        "{}",
        broken.body
    );
    let found = choices(Reply::read(innocent));
    assert!(
        server.metric("generated_tokens_total") > 600,
        "the two did not share a pass"
    );
    assert_eq!(found, choices(server.call("POST /v1/completions", stream)));
}

#[test]
fn heads_and_an_adapter_answer_as_in_the_library() {
    let engine = open_with("qwen3.5", |options| {
        options.load.adapter = Some(fixture("qwen3.5-lora"))
    });
    let asked = [
        Question::noul("even", "Is it even?"),
        Question::noul("q", "Is it broken?"),
    ];
    let examples =
        Vec::from_iter((0..20).map(|nth| Example::new(nth.to_string(), [Some(nth % 2)])));
    let engine = engine
        .with_heads(
            engine
                .fit_heads(&asked[..1], &examples, &mut |_| {})
                .unwrap()
                .heads,
        )
        .unwrap();
    let decider = engine.decider(&Default::default()).unwrap();
    let expected = engine
        .without_cache()
        .decide(&decider, &Request::new("42", asked), Strategy::Shared)
        .unwrap();
    let mut body = questions("42");
    body["questions"]["even"] = json!({"type": "noul", "instructions": "Is it even?"});
    assert!(expected.answers[0].fitted);
    let mut expected = serde_json::to_value(expected).unwrap();
    expected["model"] = json!("qwen3.5");
    assert_eq!(
        Served::new(&engine, |_| {}).post("/v1/systemone", &body),
        expected
    );
}

#[test]
fn echo_lists_the_prompt_and_one_token_even_an_end_token_and_keeps_the_larger_of_two_alike() {
    let engine = open("qwen3");
    let server = Served::new(&engine, |_| {});
    let end = engine.checkpoint().end_tokens()[0];
    let ask = |seed: usize, most: usize| json!({"prompt": [5, 6, 7], "echo": true, "logprobs": 20, "max_tokens": most, "seed": seed, "temperature": 99});
    let mut request = furcate_engine::GenerateRequest::prompt(vec![5, 6, 7]);
    (request.stop.max_tokens, request.sampling.temperature) = (1, 99.0);
    let seed = (0..).find(|&seed| {
        request.sampling.seed = Some(seed as u64);
        engine.generate(std::slice::from_ref(&request), &Default::default())[0]
            .as_ref()
            .unwrap()
            .tokens
            == [end]
    });
    for (most, finish) in [(1, "stop"), (0, "length")] {
        let choice = server.post("/v1/completions", &ask(seed.unwrap(), most))["choices"][0].take();
        let values = choice["logprobs"]["token_logprobs"].as_array().unwrap();
        assert!(
            values.len() == 3 + most && values[0].is_null() && choice["finish_reason"] == finish,
            "{choice}"
        );
        assert_eq!(
            list::<f32>(&values[1..3].into()),
            following(&engine, &[5, 6, 7])
        );
        let top = list::<f32>(
            &choice["logprobs"]["top_logprobs"][1]
                .as_object()
                .unwrap()
                .values()
                .cloned()
                .collect(),
        );
        assert!(top.len() < 20 && top.is_sorted_by(|a, b| a >= b), "{top:?}");
    }
}

#[test]
fn bench_decode_gets_the_same_texts_from_outside() {
    let (engine, mut options) = (open("qwen3.5-mtp"), DecodeOptions::default());
    (options.max_tokens, options.waves, options.samples) = (12, vec![3], 1);
    options.prompts = ["greedy", "sampled"]
        .map(str::to_owned)
        .into_iter()
        .zip(crate::speculation::sentences())
        .collect();
    options.prompts[1].1.start =
        furcate_engine::Start::Chat(furcate_engine::Chat::new([furcate_engine::Message::new(
            "user", "Hi",
        )]));
    let server = Served::new(&engine, |options| options.api_key = Some("sesame".into()));
    let mut remote = Remote::new(format!("http://{}/v1/", server.0.address()));
    assert!(
        furcate_bench::decode_remote(&remote, &options, &mut |_| Ok(()))
            .unwrap_err()
            .to_string()
            .contains("status 401")
    );
    remote.api_key = Some("sesame".into());
    let reports = [
        furcate_bench::decode_remote(&remote, &options, &mut |_| Ok(())),
        furcate_bench::decode(&engine, &options, &mut |_| Ok(())),
    ];
    let [outside, inside] = reports.map(Result::unwrap);
    assert!(outside.is_exact() && outside.to_text().contains("the server at http://127.0.0.1"));
    let [outside, inside] = [outside, inside].map(|report| {
        Vec::from_iter(
            report
                .requests
                .into_iter()
                .map(|own| (own.tag, own.completion_tokens, own.text_sha)),
        )
    });
    assert_eq!(outside, inside);
}

#[test]
fn a_model_of_ones_own_is_served_inside_an_application_of_ones_own() {
    use furcate_server::axum;

    let (model, mut options) = (
        furcate_core::toy::ToyModel::default(),
        ServeOptions::default(),
    );
    let engine = Engine::new(model, furcate_core::Tokenizer::bytes(), &Default::default());
    options.api_key = Some("sesame".into());
    let router = furcate_server::router(engine.handle(), &options).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, axum::Router::new().nest("/llm", router)).into_future());

    let call = |head: &str, body: &str| Reply::read(send(address, head, body.as_bytes()));
    let with_key = |route: &str, body: &str| {
        call(
            &format!("POST /llm/v1/{route}\nAuthorization: Bearer sesame"),
            body,
        )
    };
    assert_eq!(
        ["health", "metrics"].map(|route| call(&format!("GET /llm/{route}"), "").status),
        [200, 401]
    );
    assert!(
        with_key("systemone", &questions("a").to_string())
            .body
            .contains(r#""model":"toy""#)
    );
    assert!(
        with_key("completions", r#"{"prompt": "a"}"#)
            .body
            .contains(r#""completion_tokens":16"#)
    );
    let refused = [with_key("systemone", "{}"), with_key("nothing", "{}")];
    assert_eq!(
        refused.map(|reply| (reply.status, reply.body.starts_with(r#"{"detail""#))),
        [(422, true), (404, true)]
    );
}

#[test]
fn foreign_pages_and_names_are_refused_and_no_path_is_shown() {
    let engine = open("qwen3");
    let on_loopback = Served::new(&engine, |options| {
        options.cors_origins = vec!["https://app.example/".into()];
        options.allowed_hosts = vec!["LLM.example".into()];
    });
    let cases = [
        ("Host: localhost:1", 200),
        ("Host: [::1]:1", 200),
        ("Host: llm.example:443", 200),
        ("Host: rebound.example", 403),
        ("Host: localhost.rebound.example", 403),
        ("Host: localhost:1\nOrigin: http://localhost:1", 200),
        ("Host: localhost:1\nOrigin: https://app.example", 200),
        ("Host: localhost:1\nOrigin: http://localhost:2", 403),
        ("Host: localhost:1\nOrigin: https://other.example", 403),
        ("Host: localhost:1\nOrigin: null", 403),
    ];
    for (headers, status) in cases {
        let reply = on_loopback.call(
            &format!("POST /v1/completions\n{headers}"),
            r#"{"prompt": "a"}"#,
        );
        assert_eq!(reply.status, status, "{headers}");
        assert!(!reply.body.contains("fixtures"), "{}", reply.body);
    }
    let models = on_loopback.call("GET /v1/models", "").body;
    assert!(
        models.contains(r#""id":"qwen3""#) && !models.contains("fixtures"),
        "{models}"
    );

    let listener = TcpListener::bind("0.0.0.0:0").unwrap();
    let everywhere = Server::start(&engine, listener, &ServeOptions::default()).unwrap();
    let address = SocketAddr::from(([127, 0, 0, 1], everywhere.address().port()));
    let status = |headers: &str| {
        Reply::read(send(address, &format!("GET /v1/models\n{headers}"), b"")).status
    };
    assert_eq!(status("Host: any.example"), 200);
    assert_eq!(status("Host: any.example\nOrigin: http://any.example"), 403);
}

#[test]
fn a_half_sent_body_holds_no_place() {
    let server = Served::new(&open("qwen3"), |options| options.queue = 1);
    let mut stuck = TcpStream::connect(server.0.address()).unwrap();
    let head = "POST /v1/systemone HTTP/1.1\r\nContent-Length: 99\r\nExpect: 100-continue\r\n\r\n";
    stuck.write_all(head.as_bytes()).unwrap();
    // This comes once the server waits for the body.
    stuck.read_exact(&mut [0; "HTTP/1.1 100".len()]).unwrap();
    assert!(server.post("/v1/systemone", &questions("a"))["answers"].is_object());
}

#[test]
fn unread_replies_are_dropped_once_they_pass_their_bound() {
    let server = Served::new(&open("qwen3"), |options| options.unread_bytes = 100_000);
    // Each reply echoes far more than a socket's buffers hold.
    let request = json!({"prompt": "lamp ".repeat(800), "echo": true, "logprobs": 20, "max_tokens": 0, "n": 64});
    let mut stalled = server.send("POST /v1/completions", request.to_string());
    server.wait_for("unread_bytes", 100_001);
    let start = Instant::now();
    while server.metric("unread_bytes") > 100_000 {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "the reply stays in memory"
        );
    }
    let mut received = Vec::new();
    stalled.read_to_end(&mut received).ok();
    let body = received.split(|&byte| byte == b'\n').next_back().unwrap();
    assert!(serde_json::from_slice::<Value>(body).is_err());
}
