//! Checkpoints that are easy to run wrongly, without any error.

use std::fs;
use std::path::Path;

use furcate_core::{Chat, Message, Token};
use furcate_engine::{
    Engine, EngineOptions, GenerateRequest, Precision, Question, Request, ScoreRequest, Start,
    Strategy,
};
use half::bf16;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;
use tempfile::TempDir;

use crate::reference::assert_matches;
use crate::support::*;

fn try_open(path: &Path, change: impl FnOnce(&mut EngineOptions)) -> furcate_core::Result<Engine> {
    Engine::open(path.to_str().unwrap(), &options(change))
}

fn in_f32(folder: &TempDir) -> Engine {
    try_open(folder.path(), |options| {
        options.load.precision = Precision::F32
    })
    .unwrap()
}

/// Changes the bytes of each tensor in place. `change` also gets its name, its type and its shape.
fn edit_tensors(folder: &TempDir, mut change: impl FnMut(&str, Dtype, &[usize], &mut [u8])) {
    for path in fs::read_dir(folder.path())
        .unwrap()
        .map(|file| file.unwrap().path())
    {
        let mut bytes = fs::read(&path).unwrap();
        let Ok((header_length, header)) = SafeTensors::read_metadata(&bytes) else {
            continue;
        };
        for (name, tensor) in header.tensors() {
            let (start, end) = tensor.data_offsets;
            change(
                &name,
                tensor.dtype,
                &tensor.shape,
                &mut bytes[8 + header_length..][start..end],
            );
        }
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn a_fine_tunes_own_word_is_read_in_text_and_breaks_no_template() {
    let template =
        "{% for message in messages if message.role == 'user' %}{{ message.content }}{% endfor %}";
    for is_special in [false, true] {
        let folder = copy("qwen3");
        let id = open("qwen3").checkpoint().tokenizer().vocab_size();
        let listed = json!({id.to_string(): {"content": "remdesivir", "special": is_special}});
        set(
            &folder.path().join("tokenizer_config.json"),
            "added_tokens_decoder",
            &listed,
        );
        fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
        let engine = in_f32(&folder);
        let chat = Chat::new([Message::new("user", "remdesivir or")]);
        let tokens = engine.prompt_tokens(&Start::Chat(chat)).unwrap();
        assert_eq!(
            engine.checkpoint().tokenizer().decode(&tokens).unwrap(),
            "remdesivir or"
        );
        assert_eq!(tokens.contains(&(id as Token)), !is_special);
    }
}

#[test]
fn mlx_norms_get_their_one_exactly_once() {
    let shifted_by = |shifts: &[f32]| {
        let folder = copy("qwen4-exp/mlx");
        edit_tensors(&folder, |name, dtype, _, bytes| {
            if name.contains("norm") && !name.ends_with("linear_attn.norm.weight") {
                assert_eq!(dtype, Dtype::BF16, "{name}");
                for value in bytes.as_chunks_mut().0 {
                    let add = |sum, &shift| sum + bf16::from_f32(shift);
                    *value = shifts
                        .iter()
                        .fold(bf16::from_le_bytes(*value), add)
                        .to_le_bytes();
                }
            }
        });
        folder
    };
    let request = ScoreRequest::new(vec![1], [Vec::from_iter(0..40)]);
    let score = |folder: TempDir| {
        let engine = in_f32(&folder);
        engine
            .score(std::slice::from_ref(&request), Strategy::Shared)
            .results
            .remove(0)
            .unwrap()
    };
    // Adding one rounds a weight, and taking it off again is exact.
    assert_eq!(score(shifted_by(&[1.0])), score(shifted_by(&[1.0, -1.0])));
    let error = try_open(shifted_by(&[0.55]).path(), |_| {})
        .unwrap_err()
        .to_string();
    assert!(error.contains("preshifted_norm_weights"), "{error}");
}

#[test]
fn weights_on_disk_that_are_rewritten_stop_the_work_and_replaced_ones_do_not() {
    let tokens: Vec<Token> = (0..40).collect();
    let request = ScoreRequest::new(vec![1], [tokens]);
    // The first has experts on disk, and the second an n-gram table.
    for (name, expert_bytes) in [("qwen3-moe", Some(0)), ("qwen4-moe", None)] {
        let score = |engine: &Engine| {
            engine
                .score(std::slice::from_ref(&request), Strategy::Shared)
                .results
                .remove(0)
        };
        let open = |folder: &TempDir| {
            let engine = try_open(folder.path(), |options| {
                options.load.expert_bytes = expert_bytes
            });
            engine.unwrap().without_cache()
        };
        let folder = copy(name);
        let engine = open(&folder);
        let before = score(&engine).unwrap();
        if cfg!(unix) {
            drop(folder);
            assert_eq!(score(&engine).unwrap(), before);
        }

        let folder = copy(name);
        let engine = open(&folder);
        edit_tensors(&folder, |_, _, _, bytes| bytes.fill(0));
        let error = score(&engine).unwrap_err().to_string();
        assert!(
            error.contains("was changed while the model was in use"),
            "{error}"
        );
    }
}

#[test]
fn a_row_that_is_not_finite_fails_alone() {
    let folder = copy("llama");
    let poison = open("llama")
        .checkpoint()
        .tokenizer()
        .token_id("~")
        .unwrap() as usize;
    edit_tensors(&folder, |name, _, shape, bytes| {
        if name.ends_with("embed_tokens.weight") {
            let row_bytes = bytes.len() / shape[0];
            bytes[poison * row_bytes..][..4].fill(0xff);
        }
    });
    let engine = in_f32(&folder);
    let texts = ["a lamp", "a ~ lamp", "a sofa"];
    let scored = engine.score(
        &texts.map(|text| ScoreRequest::new(text, ["a"])),
        Strategy::Shared,
    );
    assert_eq!(
        Vec::from_iter(scored.results.iter().map(Result::is_ok)),
        [true, false, true]
    );
    let requests = texts.map(|text| Request::new(text, [Question::noul("q", "Broken?")]));
    let decider = engine.decider(&Default::default()).unwrap();
    let replies = decide_all(&engine, &decider, &requests, Strategy::Shared);
    assert_eq!(
        Vec::from_iter(replies.iter().map(Result::is_ok)),
        [true, false, true]
    );
}

#[test]
fn auto_round_has_the_tensors_of_gptq_or_awq() {
    let with = |name: &str, packing: &str| {
        let folder = copy(name);
        let settings = json!({"quant_method": "auto-round", "packing_format": packing});
        set(
            &folder.path().join("config.json"),
            "quantization_config",
            &settings,
        );
        folder
    };
    assert_matches(
        &in_f32(&with("formats/gptq", "auto_round:auto_gptq")),
        "formats/gptq",
    );
    assert_matches(
        &in_f32(&with("formats/awq", "auto_round:auto_awq")),
        "formats/awq",
    );
    assert!(try_open(with("formats/gptq", "auto_round:fake").path(), |_| {}).is_err());
}

#[test]
fn a_mixture_from_ollama_gets_its_experts_widths_from_their_tensors() {
    let mut bytes = fs::read(fixture("gguf/qwen3.5-moe.gguf")).unwrap();
    for key in [
        "expert_feed_forward_length",
        "expert_shared_feed_forward_length",
    ] {
        let start = bytes
            .windows(key.len())
            .position(|part| part == key.as_bytes())
            .unwrap();
        bytes[start] = b'_';
    }
    let folder = TempDir::new().unwrap();
    let blob = folder.path().join("sha256-1");
    fs::write(&blob, bytes).unwrap();
    let engine = try_open(&blob, |options| options.load.precision = Precision::F32).unwrap();
    assert_matches(&engine, "qwen3.5-moe");
}

#[test]
fn dual_chunk_attention_runs_within_its_original_context() {
    let folder = copy("qwen2");
    let settings =
        json!({"chunk_size": 1024, "local_size": 64, "original_max_position_embeddings": 1024});
    set(
        &folder.path().join("config.json"),
        "dual_chunk_attention_config",
        &settings,
    );
    let engine = in_f32(&folder);
    assert_matches(&engine, "qwen2");
    let error = engine
        .handle()
        .submit(GenerateRequest::prompt(vec![1; 1025]))
        .unwrap_err();
    assert!(error.to_string().contains("1024"), "{error}");
}

#[test]
fn a_chat_template_from_a_file_replaces_even_a_broken_one() {
    let folder = copy("qwen3");
    fs::write(folder.path().join("chat_template.jinja"), "{% broken").unwrap();
    assert!(try_open(folder.path(), |_| {}).is_err());
    let file = folder.path().join("mine.jinja");
    let prompt = |model: &Path, source: &str| {
        fs::write(&file, source).unwrap();
        let engine = try_open(model, |options| {
            options.load.chat_template = Some(file.clone())
        })?;
        let tokens = engine.prompt_tokens(&Start::Chat(Chat::new([Message::new("user", "a")])))?;
        engine.checkpoint().tokenizer().decode(&tokens)
    };
    for model in [folder.path(), &fixture("gguf/qwen3.gguf")] {
        let source = "\u{feff}[{{ messages[0].content }}]{{ eos_token }}";
        assert_eq!(prompt(model, source).unwrap(), "[a]<|im_end|>");
    }
    assert!(
        prompt(folder.path(), "version = 1")
            .unwrap_err()
            .to_string()
            .contains("`messages`")
    );
}
