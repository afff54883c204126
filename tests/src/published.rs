//! The real models' configs, tensor lists, tokenizer and templates, which are not in this
//! repository. `FURCATE_REFERENCE_DIR` says where they are.

use std::fs;
use std::io::Write;
use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{Chat, ChatTemplate, Message, Prompt, Token, Tokenizer};
use furcate_engine::{Checkpoint, DecideOptions, Decider, Question, Request};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::support::*;

fn tokenizer() -> Tokenizer {
    Tokenizer::from_json(
        &fs::read_to_string(reference("checkpoints/tokenizer-qwen3/tokenizer.json")).unwrap(),
    )
    .unwrap()
}

fn template(name: &str) -> ChatTemplate {
    ChatTemplate::new(
        &fs::read_to_string(reference("checkpoints").join(name)).unwrap(),
        &[],
    )
    .unwrap()
}

pub fn chat(json: &Value) -> Chat {
    let mut chat = Chat::new(
        Json::parse(&json["messages"].to_string())
            .unwrap()
            .each(Message::from_json)
            .unwrap(),
    );
    (chat.thinking, chat.tools) = (
        json["thinking"].as_bool(),
        json["tools"].as_array().cloned().unwrap_or_default(),
    );
    chat
}

#[test]
#[ignore = "needs FURCATE_REFERENCE_DIR"]
fn tokens_and_rendered_prompts_equal_transformers() {
    let (tokenizer, expected) = (tokenizer(), read_json(fixture("real/qwen-text.json")));
    let encode = |text: &str| tokenizer.encode(&Prompt::markup(text)).unwrap();
    for case in expected["texts"].as_array().unwrap() {
        assert_eq!(
            encode(case["text"].as_str().unwrap()),
            list::<Token>(&case["tokens"]),
            "{case}"
        );
    }
    let [texts, ids] = ["inp", "out"].map(|kind| {
        fs::read_to_string(reference(&format!(
            "checkpoints/tokenizer-qwen3/ggml-vocab-qwen2.gguf.{kind}"
        )))
        .unwrap()
    });
    for (text, ids) in texts
        .split_terminator("\n__ggml_vocab_test__\n")
        .zip(ids.lines())
    {
        assert_eq!(
            encode(text),
            ids.split_whitespace()
                .map(|id| id.parse().unwrap())
                .collect::<Vec<Token>>(),
            "{text:?}"
        );
    }

    let digest = |text: String| format!("{:x}", Sha256::digest(text))[..16].to_owned();
    for (name, digests) in expected["templates"].as_object().unwrap() {
        for (index, case) in expected["chats"].as_array().unwrap().iter().enumerate() {
            let prompt = template(name).render(&tokenizer, &chat(case)).unwrap();
            assert_eq!(
                digest(prompt.to_string()),
                digests[index]["text"],
                "{name}, chat {index}:\n{prompt}"
            );
            // Where a template prints a message's own <think>, it stays text here, on purpose.
            if !prompt
                .to_string()
                .contains("<think>\nHm.\n</think>\n\nYes.")
                || index != 3
            {
                let tokens = tokenizer.encode(&prompt).unwrap();
                assert_eq!(
                    digest(format!("{tokens:?}")),
                    digests[index]["tokens"],
                    "{name}, chat {index}"
                );
            }
        }
    }
    crate::decide::assert_prefixes_cut_where_the_whole_would(&tokenizer);
    assert_has_labels(&tokenizer, &template("Qwen3-0.6B/chat_template.jinja"), 578);
}

pub fn assert_has_labels(tokenizer: &Tokenizer, template: &ChatTemplate, count: usize) {
    let decider =
        Decider::new(tokenizer.clone(), Some(template), &DecideOptions::default()).unwrap();
    let fits = |count: usize| {
        decider
            .prompts(&Request::new(
                "",
                [Question::choice("q", "", (0..count).map(|n| n.to_string()))],
            ))
            .is_ok()
    };
    assert!(fits(count) && !fits(count + 1));
}

/// A checkpoint of the listed tensors, in a sparse file that takes no room.
fn hollow_checkpoint(model: &Path, tensors: &[(&str, Vec<u64>)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(
        folder.path().join("config.json"),
        fs::read(model.join("config.json")).unwrap(),
    )
    .unwrap();
    fs::copy(
        fixture("qwen3/tokenizer.json"),
        folder.path().join("tokenizer.json"),
    )
    .unwrap();
    let (mut header, mut end) = (Map::new(), 0);
    for (name, shape) in tensors {
        let start = end;
        end += 2 * shape.iter().product::<u64>();
        header.insert(
            name.to_string(),
            json!({"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}),
        );
    }
    let header = Value::from(header).to_string();
    let mut file = fs::File::create(folder.path().join("model.safetensors")).unwrap();
    file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())
        .unwrap();
    file.set_len(8 + header.len() as u64 + end).unwrap();
    folder
}

#[test]
#[ignore = "needs FURCATE_REFERENCE_DIR"]
fn every_listed_tensor_is_used_or_knowingly_skipped_and_every_model_has_a_random_twin() {
    let whole = options(|options| options.load.draft_vocabulary = Some(usize::MAX));
    let open = |model: &str| Checkpoint::open(model, &whole.load);
    let mut lists = 0;
    for model in fs::read_dir(reference("checkpoints"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let name = model.file_name().unwrap().to_str().unwrap().to_lowercase();
        if name.starts_with("tokenizer") {
            continue;
        }
        let twin = open(&format!(
            "random:{}",
            name.trim_end_matches("-instruct")
                .trim_end_matches("-mlx-4bit")
        ))
        .unwrap();
        let Ok(listed) = fs::read_to_string(model.join("tensors.derived.tsv")) else {
            // The config alone must be accepted.
            let error = open(hollow_checkpoint(&model, &[]).path().to_str().unwrap())
                .unwrap_err()
                .to_string();
            assert!(error.contains("is missing"), "{error}");
            continue;
        };
        let lines = listed
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| line.split_once('\t'));
        let tensors: Vec<_> = lines
            .map(|(name, shape)| {
                (
                    name,
                    shape
                        .split('x')
                        .map(|n| n.parse().unwrap())
                        .collect::<Vec<u64>>(),
                )
            })
            .collect();
        let folder = hollow_checkpoint(&model, &tensors);
        let checkpoint = open(folder.path().to_str().unwrap()).unwrap();
        let [size, twin_size] =
            [checkpoint, twin].map(|own| own.weight_bytes() + own.expert_bytes_on_disk());
        assert_eq!(size, twin_size, "{name}");

        // Vectors are held in f32, so the sizes agree only nearly.
        let used = tensors.iter().filter(|(name, _)| !name.contains("visual."));
        let bytes: u64 = used
            .map(|(_, shape)| 2 * shape.iter().product::<u64>())
            .sum();
        assert!((size as f64 / bytes as f64 - 1.0).abs() < 1e-3, "{name}");
        lists += 1;
    }
    assert_eq!(lists, 8);
}
