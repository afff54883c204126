//! Rebuilds a `tokenizer.json` from the vocabulary in a GGUF file's metadata.

use furcate_core::{Error, Result, Token, Tokenizer};
use serde_json::{Map, Value, json};

use crate::settings::unsupported;

// The values in `tokenizer.ggml.token_type` that matter here.
const CONTROL_TOKEN: u64 = 3;
const USER_DEFINED_TOKEN: u64 = 4;
const UNUSED_TOKEN: u64 = 5;

/// The keys under `tokenizer`.
pub(super) struct Vocabulary<'a> {
    metadata: &'a Map<String, Value>,
    /// The name of the pre-tokenizer, such as `qwen2`.
    splitter_name: &'a str,
    splitter: Splitter,
    /// The text of each token, by id.
    tokens: Vec<&'a str>,
}

impl<'a> Vocabulary<'a> {
    pub fn read(metadata: &'a Map<String, Value>, vocab_size: usize) -> Result<Self> {
        let splitter_name = splitter_name(metadata);
        let splitter = Splitter::named(splitter_name)?;
        let tokens = setting(metadata, "ggml.tokens").as_array();
        let tokens: Option<Vec<&str>> =
            tokens.and_then(|tokens| tokens.iter().map(Value::as_str).collect());
        let Some(mut tokens) = tokens.filter(|tokens| tokens.len() <= vocab_size) else {
            let message = "the tokens are missing, or outnumber the embedding's rows";
            return Err(Error::input(message));
        };
        // The list is padded to the number of logits.
        let token_types = setting(metadata, "ggml.token_type");
        while !tokens.is_empty() && token_types[tokens.len() - 1] == UNUSED_TOKEN {
            tokens.pop();
        }
        Ok(Self {
            metadata,
            splitter_name,
            splitter,
            tokens,
        })
    }

    /// The value of `tokenizer.KEY`, or null.
    pub fn setting(&self, key: &str) -> &'a Value {
        setting(self.metadata, key)
    }

    /// The token with this id, if the vocabulary has it.
    pub fn token(&self, id: &Value) -> Option<Token> {
        let id = id.as_u64()?;
        (id < self.tokens.len() as u64).then_some(id as Token)
    }

    /// The token that has a role such as `bos`.
    pub fn special_token(&self, role: &str) -> Option<Token> {
        self.token(self.setting(&format!("ggml.{role}_token_id")))
    }

    pub fn text(&self, token: Token) -> &'a str {
        self.tokens[token as usize]
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let mut ids = Map::new();
        for (id, &text) in self.tokens.iter().enumerate() {
            ids.insert(text.to_owned(), id.into());
        }
        // The converter leaves an empty list out.
        let merges = self.setting("ggml.merges").as_array();
        let merges = merges.map(Vec::as_slice).unwrap_or_default();
        let description = json!({
            "added_tokens": self.added_tokens(),
            "normalizer": self.splitter.normalizer,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": self.splitter.pre_tokenizers},
            "post_processor": self.post_processor(),
            "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false},
            "model": {
                "type": "BPE",
                "vocab": ids,
                "merges": merges,
                "ignore_merges": self.splitter_name.ends_with("-bpe"),
            },
        });
        Tokenizer::from_json(&description.to_string())
    }

    fn added_tokens(&self) -> Vec<Value> {
        let token_types = self.setting("ggml.token_type");
        let mut added = Vec::new();
        for (id, content) in self.tokens.iter().enumerate() {
            if let Some(token_type @ (CONTROL_TOKEN | USER_DEFINED_TOKEN)) =
                token_types[id].as_u64()
            {
                added.push(json!({
                    "id": id,
                    "content": content,
                    "special": token_type == CONTROL_TOKEN,
                    "normalized": false,
                    "single_word": false,
                    "lstrip": false,
                    "rstrip": false,
                }));
            }
        }
        added
    }

    /// The step that puts the start token before a text and the end token after it, where the model
    /// wants them.
    fn post_processor(&self) -> Value {
        let mut special_tokens = Map::new();
        let mut add = |role: &str| {
            let is_wanted = self.setting(&format!("ggml.add_{role}_token")) == true;
            let token = self.special_token(role).filter(|_| is_wanted)?;
            let entry = json!({"id": role, "ids": [token], "tokens": [self.text(token)]});
            special_tokens.insert(role.to_owned(), entry);
            Some(json!({"SpecialToken": {"id": role, "type_id": 0}}))
        };
        let text = json!({"Sequence": {"id": "A", "type_id": 0}});
        let template = Vec::from_iter([add("bos"), Some(text), add("eos")].into_iter().flatten());
        json!({
            "type": "TemplateProcessing",
            "single": template,
            "pair": template,
            "special_tokens": special_tokens,
        })
    }
}

fn setting<'a>(metadata: &'a Map<String, Value>, key: &str) -> &'a Value {
    let value = metadata.get(&format!("tokenizer.{key}"));
    value.unwrap_or(&Value::Null)
}

fn splitter_name(metadata: &Map<String, Value>) -> &str {
    let model = setting(metadata, "ggml.model");
    let name = if model == "gpt2" {
        setting(metadata, "ggml.pre")
    } else {
        model
    };
    let architecture = metadata.get("general.architecture").and_then(Value::as_str);
    let architecture = architecture.unwrap_or_default();
    // Ollama's converter writes "default" for a tokenizer that it does not know.
    match name.as_str().unwrap_or("default") {
        "default" if architecture.starts_with("qwen35") => "qwen35",
        "default" if architecture.starts_with("qwen") => "qwen2",
        name => name,
    }
}

/// How text is normalized and split into words before BPE. A GGUF file has only a name for this.
struct Splitter {
    normalizer: Value,
    pre_tokenizers: Value,
}

impl Splitter {
    fn named(name: &str) -> Result<Self> {
        let qwen = |letters| Self {
            normalizer: json!({"type": "NFC"}),
            pre_tokenizers: split_by_regex(letters, ""),
        };
        match name {
            "qwen2" | "deepseek-r1-qwen" => Ok(qwen(r"\p{L}")),
            "qwen35" => Ok(qwen(r"\p{L}\p{M}")),
            "llama-bpe" | "smaug-bpe" => Ok(Self {
                normalizer: Value::Null,
                pre_tokenizers: split_by_regex(r"\p{L}", "{1,3}"),
            }),
            "smollm" => Ok(Self {
                normalizer: Value::Null,
                pre_tokenizers: json!([
                    {"type": "Digits", "individual_digits": true},
                    {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true},
                ]),
            }),
            _ => Err(unsupported(
                format_args!("the tokenizer {name:?}"),
                "use the model's safetensors checkpoint",
            )),
        }
    }
}

/// `letters` is the class that words are made of. `digit_count` says how many digits stay together.
fn split_by_regex(letters: &str, digit_count: &str) -> Value {
    let alternatives = [
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
        &format!(r"[^\r\n\p{{L}}\p{{N}}]?[{letters}]+"),
        &format!(r"\p{{N}}{digit_count}"),
        &format!(r" ?[^\s{letters}\p{{N}}]+[\r\n]*"),
        r"\s*[\r\n]+|\s+(?!\S)|\s+",
    ];
    let pattern = json!({"Regex": alternatives.join("|")});
    json!([
        {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false},
        {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false},
    ])
}
