//! The real models' configs, tensor lists, tokenizer and templates, which are not in this
//! repository. `FURCATE_REFERENCE_DIR` says where they are.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use furcate_core::{ChatTemplate, Prompt, Token, Tokenizer};
use furcate_engine::{Checkpoint, DecideOptions, Decider, Question, Request};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::chat_templates::recorded_chat;
use crate::support::*;

fn read_published(name: &str) -> String {
    fs::read_to_string(reference_file("checkpoints").join(name)).unwrap()
}

fn published_template(name: &str) -> ChatTemplate {
    ChatTemplate::new(&read_published(name), &[]).unwrap()
}

/// The first 16 digits of a text's SHA-256, which is what the fixture records.
fn short_digest(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))[..16].to_owned()
}

fn assert_tokens_match(tokenizer: &Tokenizer, expected: &Value) {
    let encode = |text: &str| tokenizer.encode(&Prompt::markup(text)).unwrap();
    for case in expected["texts"].as_array().unwrap() {
        let tokens: Vec<Token> = numbers(&case["tokens"]);
        assert_eq!(encode(case["text"].as_str().unwrap()), tokens, "{case}");
    }

    // These are llama.cpp's test cases for the same vocabulary.
    let inputs = read_published("tokenizer-qwen3/ggml-vocab-qwen2.gguf.inp");
    let outputs = read_published("tokenizer-qwen3/ggml-vocab-qwen2.gguf.out");
    let texts = inputs.split_terminator("\n__ggml_vocab_test__\n");
    for (text, line) in texts.zip(outputs.lines()) {
        let ids = line.split_whitespace();
        let tokens: Vec<Token> = ids.map(|id| id.parse().unwrap()).collect();
        assert_eq!(encode(text), tokens, "{text:?}");
    }
}

fn assert_prompts_match(tokenizer: &Tokenizer, expected: &Value) {
    const CHAT_WITH_THINK_TAGS: usize = 3;
    for (name, digests) in expected["templates"].as_object().unwrap() {
        let template = published_template(name);
        for (index, case) in expected["chats"].as_array().unwrap().iter().enumerate() {
            let prompt = template.render(tokenizer, &recorded_chat(case)).unwrap();
            let text = prompt.to_string();
            assert_eq!(
                short_digest(&text),
                digests[index]["text"],
                "{name}, chat {index}:\n{text}"
            );

            // Where a template prints a message's own <think>, it stays text here, on purpose.
            if index == CHAT_WITH_THINK_TAGS && text.contains("<think>\nHm.\n</think>\n\nYes.") {
                continue;
            }
            let tokens = format!("{:?}", tokenizer.encode(&prompt).unwrap());
            assert_eq!(
                short_digest(&tokens),
                digests[index]["tokens"],
                "{name}, chat {index}"
            );
        }
    }
}

#[test]
#[ignore = "needs FURCATE_REFERENCE_DIR"]
fn tokens_and_rendered_prompts_equal_transformers() {
    let tokenizer =
        Tokenizer::from_json(&read_published("tokenizer-qwen3/tokenizer.json")).unwrap();
    let expected = read_json(fixture("real/qwen-text.json"));
    assert_tokens_match(&tokenizer, &expected);
    assert_prompts_match(&tokenizer, &expected);
    crate::decide::assert_prefixes_cut_where_the_whole_would(&tokenizer);
    let template = published_template("Qwen3-0.6B/chat_template.jinja");
    assert_has_labels(&tokenizer, &template, 578);
}

#[test]
#[ignore = "needs FURCATE_REFERENCE_DIR"]
fn every_template_takes_a_later_system_message_and_any_effort() {
    let tokenizer =
        Tokenizer::from_json(&read_published("tokenizer-qwen3/tokenizer.json")).unwrap();
    let call =
        serde_json::json!({"type": "function", "function": {"name": "f", "arguments": "{}"}});
    let mut chat = recorded_chat(&serde_json::json!({"messages": [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "", "reasoning": "Hm.", "tool_calls": [call]},
        {"role": "tool", "content": "b"},
    ]}));
    chat.variables
        .insert("reasoning_effort".into(), "high".into());
    let mut longer = chat.clone();
    longer
        .messages
        .push(furcate_core::Message::new("system", "In euros."));

    let expected = read_json(fixture("real/qwen-text.json"));
    for name in expected["templates"].as_object().unwrap().keys() {
        let render = |chat| {
            published_template(name)
                .render(&tokenizer, chat)
                .unwrap()
                .to_string()
        };
        let before = render(&chat);
        let (history, opening) = before.split_at(before.rfind("<|im_start|>").unwrap());
        let turn = "<|im_start|>system\nIn euros.<|im_end|>\n";
        assert_eq!(render(&longer), [history, turn, opening].concat(), "{name}");
    }
}

/// Checks that a question can have `label_count` options, and no more.
pub fn assert_has_labels(tokenizer: &Tokenizer, template: &ChatTemplate, label_count: usize) {
    let options = DecideOptions::default();
    let decider = Decider::new(tokenizer.clone(), Some(template), &options).unwrap();
    let can_ask = |option_count: usize| {
        let options = (0..option_count).map(|number| number.to_string());
        let request = Request::new("", [Question::choice("q", "", options)]);
        decider.prompts(&request).is_ok()
    };
    assert!(can_ask(label_count));
    assert!(!can_ask(label_count + 1));
}

/// A bf16 tensor of a published model.
struct ListedTensor {
    name: String,
    shape: Vec<usize>,
}

impl ListedTensor {
    /// Reads a line such as `lm_head.weight<TAB>151936x1024`.
    fn parse(line: &str) -> Option<Self> {
        if line.starts_with('#') {
            return None;
        }
        let (name, shape) = line.split_once('\t')?;
        Some(Self {
            name: name.to_owned(),
            shape: shape.split('x').map(|size| size.parse().unwrap()).collect(),
        })
    }

    fn bytes(&self) -> usize {
        size_of::<half::bf16>() * self.shape.iter().product::<usize>()
    }
}

/// A checkpoint of the listed tensors, in a sparse file that takes no room.
fn hollow_checkpoint(model: &Path, tensors: &[ListedTensor]) -> TempDir {
    let folder = TempDir::new().unwrap();
    let config = fs::read(model.join("config.json")).unwrap();
    fs::write(folder.path().join("config.json"), config).unwrap();
    fs::copy(
        fixture("qwen3/tokenizer.json"),
        folder.path().join("tokenizer.json"),
    )
    .unwrap();

    let mut header = Map::new();
    let mut data_bytes = 0;
    for tensor in tensors {
        let offsets = [data_bytes, data_bytes + tensor.bytes()];
        let entry = json!({"dtype": "BF16", "shape": tensor.shape, "data_offsets": offsets});
        header.insert(tensor.name.clone(), entry);
        data_bytes += tensor.bytes();
    }
    let header = Value::from(header).to_string();
    let mut file = File::create(folder.path().join("model.safetensors")).unwrap();
    file.write_all(&(header.len() as u64).to_le_bytes())
        .unwrap();
    file.write_all(header.as_bytes()).unwrap();
    let file_bytes = LENGTH_BYTES + header.len() + data_bytes;
    file.set_len(file_bytes as u64).unwrap();
    folder
}

fn total_bytes(checkpoint: &Checkpoint) -> usize {
    checkpoint.weight_bytes() + checkpoint.expert_bytes_on_disk()
}

#[test]
#[ignore = "needs FURCATE_REFERENCE_DIR"]
fn every_listed_tensor_is_used_or_knowingly_skipped_and_every_model_has_a_random_twin() {
    let whole_head = options(|options| options.load.draft_vocabulary = Some(usize::MAX));
    let open = |model: &str| Checkpoint::open(model, &whole_head.load);
    let mut lists_checked = 0;
    for model in entries(&reference_file("checkpoints")) {
        let name = model.file_name().unwrap().to_str().unwrap().to_lowercase();
        if name.starts_with("tokenizer") {
            continue;
        }
        let shape = name
            .trim_end_matches("-instruct")
            .trim_end_matches("-mlx-4bit");
        let twin = open(&format!("random:{shape}")).unwrap();

        let Ok(list) = fs::read_to_string(model.join("tensors.derived.tsv")) else {
            // With no tensors, loading must at least get past the config.
            let folder = hollow_checkpoint(&model, &[]);
            assert_fails_with(open(path_text(folder.path())), "is missing");
            continue;
        };
        let tensors = Vec::from_iter(list.lines().filter_map(ListedTensor::parse));
        let folder = hollow_checkpoint(&model, &tensors);
        let used_bytes = total_bytes(&open(path_text(folder.path())).unwrap());
        assert_eq!(used_bytes, total_bytes(&twin), "{name}");

        // Vectors are kept in f32, so the sizes agree only nearly.
        let text_tensors = tensors
            .iter()
            .filter(|tensor| !tensor.name.contains("visual."));
        let listed_bytes: usize = text_tensors.map(ListedTensor::bytes).sum();
        let ratio = used_bytes as f64 / listed_bytes as f64;
        assert!((ratio - 1.0).abs() < 1e-3, "{name}");
        lists_checked += 1;
    }
    assert_eq!(lists_checked, 8);
}
