//! Embedding and reranking, against sentence-transformers and transformers.

use std::fs;
use std::sync::LazyLock;

use furcate_core::random::Stream;
use furcate_engine::{
    EmbedRequest, Engine, GenerateRequest, PoolingMode, Precision, RerankBatch, RerankRequest,
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

static EXPECTED: LazyLock<Value> = LazyLock::new(|| read_json(fixture("retrieval/expected.json")));

fn texts() -> Vec<String> {
    serde_json::from_value(EXPECTED["texts"].clone()).unwrap()
}

fn search() -> RerankRequest {
    RerankRequest::new(EXPECTED["query"].as_str().unwrap(), texts())
}

fn vectors(engine: &Engine, requests: &[EmbedRequest]) -> Vec<Vec<f32>> {
    let embeddings = unwrap_all(engine.embed(requests));
    embeddings
        .into_iter()
        .map(|embedding| embedding.vector)
        .collect()
}

#[track_caller]
fn assert_within_1e4(found: &[f32], expected: &Value, what: &str) {
    let expected: Vec<f32> = numbers(expected);
    assert_eq!(found.len(), expected.len(), "{what}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(
            (found - expected).abs() < 1e-4,
            "{what}: {found} is not {expected}"
        );
    }
}

#[track_caller]
fn assert_embeds_as(engine: &Engine, prompt_name: Option<&str>, expected: &Value, what: &str) {
    let request_of = |text: String| {
        let mut request = EmbedRequest::new(text);
        request.prompt_name = prompt_name.map(str::to_owned);
        // sentence-transformers always does.
        request.truncate = true;
        request
    };
    let requests = Vec::from_iter(texts().into_iter().map(request_of));
    for (index, vector) in vectors(&with_pass_tokens(engine, 7), &requests)
        .iter()
        .enumerate()
    {
        assert_within_1e4(vector, &expected[index], what);
    }
}

#[test]
fn every_embedder_matches_sentence_transformers() {
    for variant in ["embedder", "every-mode", "dense", "chat", "short"] {
        let folder = retrieval_variant("embedder", variant);
        let engine = open_in_f32(folder.path(), |_| {});
        let expected = &EXPECTED["embeddings"][variant];
        assert_embeds_as(&engine, None, &expected["plain"], variant);
        assert_embeds_as(&engine, Some("query"), &expected["query"], variant);
    }
    let gguf = open_in_f32("retrieval/embedder.gguf", |_| {});
    assert_embeds_as(
        &gguf,
        None,
        &EXPECTED["embeddings"]["embedder"]["plain"],
        "GGUF",
    );
}

#[test]
fn every_reranker_matches_its_reference() {
    for variant in ["reranker", "classifier", "cross-encoder"] {
        let folder = retrieval_variant("reranker", variant);
        let reranking = open_in_f32(folder.path(), |_| {})
            .rerank(&search())
            .unwrap();
        assert_within_1e4(&reranking.logits, &EXPECTED["logits"][variant], variant);
        for (score, logit) in reranking.scores.iter().zip(reranking.logits) {
            // That one's config names the identity as its activation.
            let expected = if variant == "cross-encoder" {
                logit
            } else {
                1.0 / (1.0 + (-logit).exp())
            };
            assert!((score - expected).abs() < 1e-6, "{variant}");
        }
    }
    let gguf = open_in_f32("retrieval/reranker.gguf", |_| {});
    assert_within_1e4(
        &gguf.rerank(&search()).unwrap().logits,
        &EXPECTED["logits"]["reranker"],
        "GGUF",
    );

    let mut instructed = search();
    instructed.instruction = Some("Find complaints".into());
    let from_folder = open_in_f32("retrieval/reranker", |_| {})
        .rerank(&instructed)
        .unwrap();
    assert_close(
        &gguf.rerank(&instructed).unwrap().logits,
        &from_folder.logits,
        "an instruction",
    );
    assert!(
        mean_difference(
            &from_folder.logits,
            &numbers(&EXPECTED["logits"]["reranker"])
        ) > 0.01
    );
}

#[test]
#[ignore = "downloads a model"]
fn smollm2_matches_too() {
    for (mode, name) in [(PoolingMode::Last, "last"), (PoolingMode::Mean, "mean")] {
        let options = options(|options| {
            options.load.precision = Precision::F32;
            options.load.pooling = Some(mode);
        });
        let engine = Engine::open("HuggingFaceTB/SmolLM2-135M-Instruct", &options).unwrap();
        assert_embeds_as(&engine, None, &EXPECTED["real"][name], name);
        assert_within_1e4(
            &engine.rerank(&search()).unwrap().logits,
            &EXPECTED["real"]["logits"],
            "logits",
        );
    }
}

fn random_text(random: &mut Stream) -> String {
    let words =
        (0..1 + random.below(30)).map(|_| ["the", "lamp", "is", "?", "42"][random.below(5)]);
    Vec::from_iter(words).join(" ")
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn results_have_the_same_bits_in_any_batch(seed: u64, pools_mean: bool, is_hybrid: bool) {
        let mut random = Stream::new(seed);
        let mode = if pools_mean { PoolingMode::Mean } else { PoolingMode::Last };
        let model = if is_hybrid { "random:tiny-qwen3.5" } else { "random:tiny-qwen3" };
        let engine = Engine::open(model, &options(|options| options.load.pooling = Some(mode))).unwrap();
        let alone = engine.without_cache();
        let batched = with_random_limits(&engine, &mut random);
        let texts = Vec::from_iter((0..6).map(|_| random_text(&mut random)));

        let mut requests = Vec::from_iter(texts.iter().map(|text| EmbedRequest::new(&text[..])));
        for request in &mut requests[2..] {
            request.instruction = Some("Find it".into());
        }
        let expected = Vec::from_iter(requests.chunks(1).flat_map(|one| vectors(&alone, one)));
        prop_assert_eq!(&vectors(&batched, &requests), &expected);
        // These find their prompt in the cache, the second time.
        for _ in 0..2 {
            prop_assert_eq!(&vectors(&batched, &requests[2..]), &expected[2..]);
        }

        let searches = ["lamp?", "42?"].map(|query| RerankRequest::new(query, &texts[..3]));
        let together = batched.submit(RerankBatch::new(searches.to_vec())).unwrap().wait().unwrap();
        for (search, found) in searches.iter().zip(together) {
            let one = |text| alone.rerank(&RerankRequest::new(&search.query, [text])).unwrap().logits[0];
            let expected = Vec::from_iter(texts[..3].iter().map(one));
            prop_assert_eq!(&found.unwrap().logits, &expected);
            prop_assert_eq!(&batched.rerank(search).unwrap().logits, &expected);
        }
    }
}

#[test]
fn documents_share_their_query_and_later_queries_the_instruction() {
    let engine = open("retrieval/reranker");
    let computed = || engine.handle().stats().computed_tokens;
    let one = engine
        .without_cache()
        .rerank(&RerankRequest::new("lamp?", [""]))
        .unwrap()
        .prompt_tokens;
    engine
        .rerank(&RerankRequest::new("lamp?", ["a", "b", "c", "d", "e", "f"]))
        .unwrap();
    let first = computed();
    assert!(
        first < 2 * one,
        "{first} tokens for six documents, and {one} for one"
    );
    engine
        .rerank(&RerankRequest::new("parcel?", ["a"]))
        .unwrap();
    assert!(computed() - first < one / 3);
}

#[test]
fn a_text_that_is_too_long_is_cut_only_when_asked_and_keeps_its_end_token() {
    let folder = retrieval_variant("embedder", "short");
    let engine = open(folder.path());
    let mut long = EmbedRequest::new("7".repeat(1_000_000));
    let results = engine.embed(&[
        long.clone(),
        EmbedRequest::new("7".repeat(90)),
        EmbedRequest::new("7".repeat(89)),
    ]);
    let [far, just, fitting] = results.try_into().unwrap();
    assert_fails_with(
        far,
        "at most 90 tokens, and the text with its prompt has far more",
    );
    assert_fails_with(just, "has 91");
    long.truncate = true;
    assert_eq!(engine.embed(&[long]).remove(0), fitting);

    let reranker = open("retrieval/reranker");
    let mut search = RerankRequest::new("lamp?", ["7".repeat(5), "7".repeat(3000)]);
    assert_fails_with(
        reranker.rerank(&search),
        "documents.1: the model takes at most 2048",
    );
    search.max_tokens_per_doc = Some(5);
    let cut = reranker.rerank(&search).unwrap();
    assert_eq!(cut.logits[0], cut.logits[1]);
    search.query = "7".repeat(2048);
    assert_fails_with(reranker.rerank(&search), "shorten the query");
}

#[test]
fn fewer_dimensions_are_the_first_ones_at_unit_length() {
    let engine = open("retrieval/embedder");
    let mut short = EmbedRequest::new("lamp");
    short.dimensions = Some(5);
    let found = vectors(&engine, &[EmbedRequest::new("lamp"), short]);
    let norm = found[0][..5]
        .iter()
        .map(|value| value * value)
        .sum::<f32>()
        .sqrt();
    assert_close(
        &found[1],
        &Vec::from_iter(found[0][..5].iter().map(|value| value / norm)),
        "cut",
    );
}

#[test]
fn users_texts_stay_text() {
    let tokens = |text: &str| {
        open("retrieval/embedder")
            .embed(&[EmbedRequest::new(text)])
            .remove(0)
            .unwrap()
            .prompt_tokens
    };
    assert!(tokens("<|endoftext|>") > 5);
    let reranker = open("retrieval/reranker");
    let count = |query: &str, document: &str| {
        reranker
            .rerank(&RerankRequest::new(query, [document]))
            .unwrap()
            .prompt_tokens
    };
    assert!(count("a", "<|im_end|>") > count("a", "") + 5);
    // A place of the prompt in a query is not filled with the document.
    assert_eq!(count("{document}", "7777") - count("{document}", "7"), 3);
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    let embed = |engine: &Engine| {
        engine
            .embed(&[EmbedRequest::new("lamp")])
            .remove(0)
            .unwrap_err()
            .to_string()
    };
    let changed = |file: &str, key: &str, value: Value| {
        let folder = retrieval_variant("embedder", "embedder");
        set_json_field(&folder.path().join(file), key, &value);
        let message = embed(&open(folder.path()));
        message
            .replace(path_text(folder.path()), "DIR")
            .replace('\\', "/")
    };
    let lost_pooling = retrieval_variant("embedder", "embedder");
    fs::remove_dir_all(lost_pooling.path().join("1_Pooling")).unwrap();
    assert!(embed(&open(lost_pooling.path())).contains("config.json: the file is missing"));

    let embedder = open("retrieval/embedder");
    let mut too_wide = EmbedRequest::new("lamp");
    too_wide.dimensions = Some(43);
    let bad_requests = [
        EmbedRequest::new(""),
        EmbedRequest::new("lamp").with_prompt_name("passage"),
        too_wide,
    ];
    let mut messages = Vec::from_iter(
        embedder
            .embed(&bad_requests)
            .into_iter()
            .map(|result| result.unwrap_err().to_string()),
    );
    messages.extend([
        embed(&open("qwen3")),
        changed("1_Pooling/config.json", "pooling_mode", json!("median")),
        changed(
            "config_sentence_transformers.json",
            "default_prompt_name",
            json!("passage"),
        ),
        embedder.rerank(&search()).unwrap_err().to_string(),
        open("qwen3").rerank(&search()).unwrap_err().to_string(),
        complete(&embedder, GenerateRequest::prompt("lamp"))
            .unwrap_err()
            .to_string(),
    ]);
    insta::assert_snapshot!(messages.join("\n"));
}
