//! Checkpoints that are easy to run wrongly, without any error.

use std::fs;
use std::path::Path;

use furcate_core::{Chat, Message, Result, Token};
use furcate_engine::{Engine, GenerateRequest, Question, Request, ScoreRequest, Start, Strategy};
use half::bf16;
use safetensors::Dtype;
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

/// The tokens of a chat with one message from the user.
fn chat_tokens(engine: &Engine, text: &str) -> Result<Vec<Token>> {
    engine.prompt_tokens(&Start::Chat(Chat::new([Message::new("user", text)])))
}

fn score_request() -> ScoreRequest {
    ScoreRequest::new(vec![1], [Vec::from_iter(0..40)])
}

#[test]
fn a_fine_tunes_own_word_is_read_in_text_and_breaks_no_template() {
    let template =
        "{% for message in messages if message.role == 'user' %}{{ message.content }}{% endfor %}";
    let new_id = open("qwen3").checkpoint().tokenizer().vocab_size();
    for is_special in [false, true] {
        let folder = copy_fixture("qwen3");
        let added = json!({new_id.to_string(): {"content": "remdesivir", "special": is_special}});
        let config = folder.path().join("tokenizer_config.json");
        set_json_field(&config, "added_tokens_decoder", &added);
        fs::write(folder.path().join("chat_template.jinja"), template).unwrap();

        let engine = open_in_f32(&folder, |_| {});
        let tokens = chat_tokens(&engine, "remdesivir or").unwrap();
        let text = engine.checkpoint().tokenizer().decode(&tokens).unwrap();
        assert_eq!(text, "remdesivir or");
        assert_eq!(tokens.contains(&(new_id as Token)), !is_special);
    }
}

/// The MLX fixture, with each of `shifts` in turn added to the norms that scale by `1 + weight`.
fn copy_with_shifted_norms(shifts: &[f32]) -> TempDir {
    let folder = copy_fixture("qwen4-exp/mlx");
    edit_tensors(&folder, |name, tensor, bytes| {
        if !name.contains("norm") || name.ends_with("linear_attn.norm.weight") {
            return;
        }
        assert_eq!(tensor.dtype, Dtype::BF16, "{name}");
        let (weights, _) = bytes.as_chunks_mut();
        for weight_bytes in weights {
            let mut weight = bf16::from_le_bytes(*weight_bytes);
            for &shift in shifts {
                weight += bf16::from_f32(shift);
            }
            *weight_bytes = weight.to_le_bytes();
        }
    });
    folder
}

#[test]
fn mlx_norms_get_their_one_exactly_once() {
    let scores = |shifts: &[f32]| {
        let folder = copy_with_shifted_norms(shifts);
        score_one(&open_in_f32(&folder, |_| {}), &score_request()).unwrap()
    };
    // Adding one rounds a weight, and taking it off again is exact.
    assert_eq!(scores(&[1.0]), scores(&[1.0, -1.0]));

    let ambiguous = copy_with_shifted_norms(&[0.55]);
    assert_fails_with(try_open(&ambiguous, |_| {}), "preshifted_norm_weights");
}

#[test]
fn weights_on_disk_that_are_rewritten_stop_the_work_and_replaced_ones_do_not() {
    let request = score_request();
    // The first has experts on disk, and the second an n-gram table.
    for (name, expert_bytes) in [("qwen3-moe", Some(0)), ("qwen4-moe", None)] {
        let open_copy = |folder: &TempDir| {
            open_with(folder, |options| options.load.expert_bytes = expert_bytes).without_cache()
        };

        let folder = copy_fixture(name);
        let engine = open_copy(&folder);
        let before = score_one(&engine, &request).unwrap();
        // Only Unix lets an open file be deleted.
        if cfg!(unix) {
            folder.close().unwrap();
            assert_eq!(score_one(&engine, &request).unwrap(), before);
        }

        let folder = copy_fixture(name);
        let engine = open_copy(&folder);
        edit_tensors(&folder, |_, _, bytes| bytes.fill(0));
        let result = score_one(&engine, &request);
        assert_fails_with(result, "was changed while the model was in use");
    }
}

#[test]
fn a_row_that_is_not_finite_fails_alone() {
    let tilde = open("llama")
        .checkpoint()
        .tokenizer()
        .token_id("~")
        .unwrap();
    let folder = copy_with_nan_embedding("llama", tilde as usize);
    let engine = open_in_f32(&folder, |_| {});
    let texts = ["a lamp", "a ~ lamp", "a sofa"];
    let should_succeed = [true, false, true];

    let requests = texts.map(|text| ScoreRequest::new(text, ["a"]));
    let scores = engine.score(&requests, Strategy::Shared).results;
    assert_eq!(
        Vec::from_iter(scores.iter().map(Result::is_ok)),
        should_succeed
    );

    let requests = texts.map(|text| Request::new(text, [Question::noul("q", "Broken?")]));
    let replies = decide_all(&engine, &requests, Strategy::Shared);
    assert_eq!(
        Vec::from_iter(replies.iter().map(Result::is_ok)),
        should_succeed
    );
}

#[test]
fn auto_round_has_the_tensors_of_gptq_or_awq() {
    let as_auto_round = |name: &str, packing: &str| {
        let settings = json!({"quant_method": "auto-round", "packing_format": packing});
        copy_with_config(name, "quantization_config", &settings)
    };
    let packings = [
        ("formats/gptq", "auto_round:auto_gptq"),
        ("formats/awq", "auto_round:auto_awq"),
    ];
    for (name, packing) in packings {
        let folder = as_auto_round(name, packing);
        assert_matches(&open_in_f32(&folder, |_| {}), name);
    }
    let unknown = as_auto_round("formats/gptq", "auto_round:fake");
    assert!(try_open(&unknown, |_| {}).is_err());
}

#[test]
fn a_mixture_from_ollama_gets_its_experts_widths_from_their_tensors() {
    let mut bytes = fs::read(fixture("gguf/qwen3.5-moe.gguf")).unwrap();
    // Ollama leaves these keys out. Misspelling them has the same effect.
    for key in [
        "expert_feed_forward_length",
        "expert_shared_feed_forward_length",
    ] {
        let start = find_text(&bytes, key).unwrap();
        bytes[start] = b'_';
    }
    let folder = TempDir::new().unwrap();
    let blob = folder.path().join("sha256-1");
    fs::write(&blob, bytes).unwrap();
    assert_matches(&open_in_f32(blob, |_| {}), "qwen3.5-moe");
}

#[test]
fn dual_chunk_attention_runs_within_its_original_context() {
    let settings =
        json!({"chunk_size": 1024, "local_size": 64, "original_max_position_embeddings": 1024});
    let folder = copy_with_config("qwen2", "dual_chunk_attention_config", &settings);
    let engine = open_in_f32(&folder, |_| {});
    assert_matches(&engine, "qwen2");
    let too_long = GenerateRequest::prompt(vec![1; 1025]);
    assert_fails_with(engine.submit(too_long), "1024");
}

#[test]
fn a_chat_template_from_a_file_replaces_even_a_broken_one() {
    let folder = copy_fixture("qwen3");
    fs::write(folder.path().join("chat_template.jinja"), "{% broken").unwrap();
    assert!(try_open(&folder, |_| {}).is_err());

    let file = folder.path().join("mine.jinja");
    let prompt_with = |model: &Path, source: &str| {
        fs::write(&file, source).unwrap();
        let engine = try_open(model, |options| {
            options.load.chat_template = Some(file.clone());
        })?;
        let tokens = chat_tokens(&engine, "a")?;
        engine.checkpoint().tokenizer().decode(&tokens)
    };
    for model in [folder.path(), &fixture("gguf/qwen3.gguf")] {
        let source = "\u{feff}[{{ messages[0].content }}]{{ eos_token }}";
        assert_eq!(prompt_with(model, source).unwrap(), "[a]<|im_end|>");
    }
    let not_a_template = "version = 1";
    assert_fails_with(prompt_with(folder.path(), not_a_template), "`messages`");
}
