//! The routes that embed and rerank, on a server of several models.

use furcate_engine::{EmbedRequest, GenerateOptions, Lineup, RerankRequest};
use furcate_server::{Models, ServeOptions};
use serde_json::{Value, json};

use crate::support::http::TestServer;
use crate::support::*;

const DOCUMENTS: [&str; 3] = ["The lamp is broken.", "x", "It arrived in pieces."];

fn start(change: impl FnOnce(&mut ServeOptions)) -> TestServer {
    let mut lineup = Lineup::default();
    lineup.add_model(Some("chat"), path_text(&fixture("qwen3.5")));
    lineup.add_model(Some("embed"), path_text(&fixture("retrieval/embedder")));
    lineup.add_model(
        Some("rerank"),
        path_text(&fixture("retrieval/reranker.gguf")),
    );
    lineup.add_adapter(Some("lora"), fixture("qwen3.5-lora"));
    let served = lineup.open(&options(|_| {})).unwrap();
    TestServer::start_models(
        &Models::spawn(&served, &GenerateOptions::default()).unwrap(),
        change,
    )
}

fn floats(array: &Value) -> Vec<f32> {
    Vec::from_iter(numbers::<f64>(array).into_iter().map(|value| value as f32))
}

#[test]
fn each_format_gives_the_engines_vectors() {
    let server = start(|_| {});
    let requests = DOCUMENTS.map(|text| EmbedRequest::new(text).with_prompt_name("query"));
    let expected = unwrap_all(open("retrieval/embedder").embed(&requests));
    let openai = server.post_json(
        "/v1/embeddings",
        &json!({"model": "embed", "input": DOCUMENTS, "prompt_name": "query"}),
    );
    let tei = server.post_json(
        "/embed",
        &json!({"inputs": DOCUMENTS, "prompt_name": "query"}),
    );
    for (index, embedding) in expected.iter().enumerate() {
        assert_eq!(
            floats(&openai["data"][index]["embedding"]),
            embedding.vector
        );
        assert_eq!(floats(&tei[index]), embedding.vector);
    }
    let tokens: usize = expected
        .iter()
        .map(|embedding| embedding.prompt_tokens)
        .sum();
    assert_eq!(openai["usage"]["total_tokens"], tokens);

    // Ids get the end token, unless they have it.
    let vector_of = |input: Value| {
        server.post_json("/v1/embeddings", &json!({"input": input}))["data"][0]["embedding"].clone()
    };
    let ids =
        server.post_json("/tokenize", &json!({"model": "embed", "prompt": "x"}))["tokens"].clone();
    assert_eq!(vector_of(ids.clone()), vector_of(json!("x")));
    assert_eq!(vector_of(json!([[ids[0], 0]])), vector_of(json!("x")));
}

#[test]
fn each_format_gives_the_engines_scores_best_first() {
    let server = start(|_| {});
    let expected = open("retrieval/reranker.gguf")
        .rerank(&RerankRequest::new("lamp?", DOCUMENTS))
        .unwrap();
    let order = expected.order();
    assert!(expected.scores[order[0]] > expected.scores[order[1]]);
    let documents = json!([DOCUMENTS[0], {"text": DOCUMENTS[1]}, DOCUMENTS[2]]);
    for route in ["/rerank", "/v1/rerank", "/v2/rerank"] {
        let request =
            json!({"query": "lamp?", "documents": documents, "top_n": 2, "return_documents": true});
        let result_of = |&index: &usize| json!({"index": index, "relevance_score": expected.scores[index], "document": {"text": DOCUMENTS[index]}});
        assert_eq!(
            server.post_json(route, &request)["results"],
            Value::from_iter(order[..2].iter().map(result_of))
        );
    }
    let tei = server.post_json(
        "/rerank",
        &json!({"query": "lamp?", "texts": DOCUMENTS, "raw_scores": true}),
    );
    let result_of = |&index: &usize| json!({"index": index, "score": expected.logits[index]});
    assert_eq!(tei, Value::from_iter(order.iter().map(result_of)));
    assert_eq!(
        server.post_json("/v1/rerank", &json!({"query": "lamp?", "documents": []}))["results"],
        json!([])
    );
}

#[test]
fn a_requests_model_picks_the_model_or_the_adapter() {
    let server = start(|_| {});
    let alone =
        [open("qwen3.5"), open_with_lora()].map(|engine| TestServer::start(&engine, |_| {}));
    for (name, alone) in ["chat", "lora"].into_iter().zip(&alone) {
        let request = json!({"model": name, "prompt": "The lamp", "temperature": 0, "logprobs": 1});
        let reply = server.post_json("/v1/completions", &request);
        assert_eq!(reply["model"], name);
        assert_eq!(
            reply["choices"],
            alone.post_json("/v1/completions", &request)["choices"]
        );
    }
    // The adapter's passes are its model's, and count once.
    let generated = alone
        .iter()
        .map(|server| server.metric("generated_tokens_total"))
        .sum::<usize>();
    assert_eq!(server.metric("generated_tokens_total"), generated);

    let listed: Value = serde_json::from_str(&server.call("GET /v1/models", "").body).unwrap();
    let ids = Vec::from_iter(
        listed["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|model| &model["id"]),
    );
    assert_eq!(ids, ["chat", "embed", "rerank", "lora"]);
    assert!(
        server
            .call("GET /v1/models/lora", "")
            .body
            .contains(r#""parent":"chat""#)
    );
    assert_eq!(server.call("GET /v1/models/other", "").status, 404);
}

#[test]
fn a_full_queue_of_one_model_turns_away_no_other() {
    let server = start(|options| options.queue = 1);
    let long =
        json!({"model": "chat", "prompt": "a", "max_tokens": 2000, "n": 8, "ignore_eos": true})
            .to_string();
    let _stream = server.send("POST /v1/completions", &long);
    server.wait_for_metric("requests_in_flight", |count| count == 1);
    assert_eq!(
        server
            .call("POST /v1/embeddings", r#"{"input": "lamp"}"#)
            .status,
        200
    );
    assert_eq!(server.call("POST /v1/completions", &long).status, 429);
}

#[test]
fn bad_requests_are_refused_by_name() {
    let server = start(|_| {});
    let long = "7".repeat(3000);
    let requests = [
        ("/v1/embeddings", json!({"model": "gpt", "input": "a"})),
        ("/v1/embeddings", json!({"model": "chat", "input": "a"})),
        ("/v1/embeddings", json!({"input": []})),
        ("/v1/embeddings", json!({"input": ["a", ""]})),
        ("/v1/embeddings", json!({"input": ["a", long]})),
        ("/v1/embeddings", json!({"input": vec!["a"; 2049]})),
        ("/v1/embeddings", json!({"input": [[9906, 1917]]})),
        ("/v1/embeddings", json!({"input": "a", "dimensions": 0})),
        (
            "/v1/embeddings",
            json!({"input": "a", "encoding_format": "int8"}),
        ),
        (
            "/embed",
            json!({"inputs": "a", "truncation_direction": "left"}),
        ),
        ("/v2/rerank", json!({"query": "a", "documents": ["a", 1]})),
        ("/v2/rerank", json!({"query": "", "documents": ["a"]})),
        (
            "/v2/rerank",
            json!({"model": "embed", "query": "a", "documents": ["a"]}),
        ),
        ("/rerank", json!({"query": "a", "texts": [long]})),
        ("/v1/completions", json!({"model": "embed", "prompt": "a"})),
    ];
    let mut replies = String::new();
    for (route, body) in requests {
        let response = server.call(&format!("POST {route}"), body.to_string());
        replies += &format!("{route} {} {}\n", response.status, response.body);
    }
    insta::assert_snapshot!(replies);
    let cut = server.call(
        "POST /v1/embeddings",
        json!({"input": long, "truncate": true}).to_string(),
    );
    assert_eq!(cut.status, 200);
}

#[test]
fn without_a_name_a_reranker_with_a_chat_models_files_reranks_and_does_not_chat() {
    let copy = copy_fixture("retrieval/reranker");
    for names in [["chat", "rerank"], ["rerank", "chat"]] {
        let mut lineup = Lineup::default();
        for name in names {
            lineup.add_model(Some(name), path_text(copy.path()));
        }
        let served = lineup.open(&options(|_| {})).unwrap();
        let models = Models::spawn(&served, &GenerateOptions::default()).unwrap();
        let server = TestServer::start_models(&models, |_| {});
        let completion =
            server.post_json("/v1/completions", &json!({"prompt": "a", "max_tokens": 1}));
        assert_eq!(completion["model"], "chat");
        let ranking = server.post_json("/v1/rerank", &json!({"query": "a", "documents": ["b"]}));
        assert_eq!(ranking["model"], "rerank", "{ranking}");
    }
}
