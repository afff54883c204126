//! The tokenizer and the chat template in a GGUF file's metadata.

use furcate_core::json::Json;
use furcate_core::{ChatTemplate, Error, Result, Token, Tokenizer};
use serde_json::{Map, Value, json};

use crate::settings::{sampling, unsupported};
use crate::text::Text;

const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;
const UNUSED: u64 = 5;

/// The file only names how text is split before it is merged.
fn splitting(name: &str) -> Result<(Value, Value)> {
    let bytes = |use_regex: bool| {
        json!({
            "type": "ByteLevel",
            "add_prefix_space": false,
            "trim_offsets": false,
            "use_regex": use_regex,
        })
    };
    let split = |letter: &str, digits: &str| {
        let alternatives = [
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
            &format!(r"[^\r\n\p{{L}}\p{{N}}]?[{letter}]+"),
            &format!(r"\p{{N}}{digits}"),
            &format!(r" ?[^\s{letter}\p{{N}}]+[\r\n]*"),
            r"\s*[\r\n]+|\s+(?!\S)|\s+",
        ];
        let split = json!({
            "type": "Split",
            "pattern": {"Regex": alternatives.join("|")},
            "behavior": "Isolated",
            "invert": false,
        });
        json!([split, bytes(false)])
    };
    let qwen = |letter| (json!({"type": "NFC"}), split(letter, ""));
    match name {
        "qwen2" | "deepseek-r1-qwen" => Ok(qwen(r"\p{L}")),
        "qwen35" => Ok(qwen(r"\p{L}\p{M}")),
        "llama-bpe" | "smaug-bpe" => Ok((Value::Null, split(r"\p{L}", "{1,3}"))),
        "smollm" => Ok((
            Value::Null,
            json!([{"type": "Digits", "individual_digits": true}, bytes(true)]),
        )),
        other => Err(unsupported(
            format_args!("the tokenizer {other:?}"),
            "use the model's safetensors checkpoint",
        )),
    }
}

/// Builds the tokenizer and the chat template that a header's metadata describes.
pub fn read_text(metadata: &Map<String, Value>, vocab_size: usize) -> Result<Text> {
    let get = |key: &str| {
        metadata
            .get(&format!("tokenizer.{key}"))
            .unwrap_or(&Value::Null)
    };
    let name = if get("ggml.model") == "gpt2" {
        get("ggml.pre")
    } else {
        get("ggml.model")
    };
    // Ollama's converter writes "default" for a tokenizer that it does not know.
    let architecture = metadata.get("general.architecture").and_then(Value::as_str);
    let name = match (
        name.as_str().unwrap_or("default"),
        architecture.unwrap_or_default(),
    ) {
        ("default", own) if own.starts_with("qwen35") => "qwen35",
        ("default", own) if own.starts_with("qwen") => "qwen2",
        (name, _) => name,
    };
    let (normalizer, splitters) = splitting(name)?;
    let tokens: Option<Vec<&str>> = get("ggml.tokens")
        .as_array()
        .and_then(|tokens| tokens.iter().map(Value::as_str).collect());
    let tokens = tokens
        .filter(|tokens| tokens.len() <= vocab_size)
        .ok_or_else(|| Error::input("the tokens are missing, or outnumber the embedding's rows"))?;
    let kind = |id: usize| get("ggml.token_type")[id].as_u64();
    // The list is padded to the number of logits.
    let used = &tokens[..(0..tokens.len())
        .rfind(|&id| kind(id) != Some(UNUSED))
        .map_or(0, |last| last + 1)];
    let mut added = Vec::new();
    for (id, content) in used.iter().enumerate() {
        if matches!(kind(id), Some(CONTROL | USER_DEFINED)) {
            added.push(json!({
                "id": id,
                "content": content,
                "special": kind(id) == Some(CONTROL),
                "normalized": false,
                "single_word": false,
                "lstrip": false,
                "rstrip": false,
            }));
        }
    }
    let id = |name: &str| {
        get(&format!("ggml.{name}_token_id"))
            .as_u64()
            .filter(|&id| id < used.len() as u64)
            .map(|id| id as Token)
    };
    let opening = id("bos")
        .filter(|_| get("ggml.add_bos_token") == true)
        .map(|id| {
            let pieces = json!([
                {"SpecialToken": {"id": "start", "type_id": 0}},
                {"Sequence": {"id": "A", "type_id": 0}},
            ]);
            let start = json!({"id": "start", "ids": [id], "tokens": [used[id as usize]]});
            json!({
                "type": "TemplateProcessing",
                "single": pieces,
                "pair": pieces,
                "special_tokens": {"start": start},
            })
        });
    let vocab: Map<String, Value> = used
        .iter()
        .zip(0u32..)
        .map(|(token, id)| ((*token).to_owned(), id.into()))
        .collect();
    let description = json!({
        "added_tokens": added,
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "post_processor": opening,
        "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false},
        "model": {
            "type": "BPE",
            "vocab": vocab,
            // The converter leaves an empty list out.
            "merges": get("ggml.merges").as_array().map_or(&[][..], Vec::as_slice),
            "ignore_merges": name.ends_with("-bpe"),
        },
    });
    let tokenizer = Tokenizer::from_json(&description.to_string())?;

    let names = [
        ("bos_token", "bos"),
        ("eos_token", "eos"),
        ("pad_token", "padding"),
        ("unk_token", "unknown"),
    ];
    let variables = Vec::from_iter(
        names
            .into_iter()
            .filter_map(|(variable, name)| Some((variable, used[id(name)? as usize]))),
    );
    let chat_template = get("chat_template")
        .as_str()
        .map(|source| ChatTemplate::new(source, &variables))
        .transpose();
    // The file has room for one end token, and Qwen has two.
    let mut end_tokens = Vec::new();
    let by_text = ["<|im_end|>", "<|endoftext|>"].map(|text| tokenizer.token_id(text));
    let listed = get("ggml.eos_token_ids").as_array().into_iter().flatten();
    let listed = listed.map(|id| {
        id.as_u64()
            .filter(|&id| id < used.len() as u64)
            .map(|id| id as Token)
    });
    for token in [id("eos"), id("eot")]
        .into_iter()
        .chain(by_text)
        .chain(listed)
        .flatten()
    {
        if !end_tokens.contains(&token) {
            end_tokens.push(token);
        }
    }
    let names = [
        ("temp", "temperature"),
        ("top_k", "top_k"),
        ("top_p", "top_p"),
        ("min_p", "min_p"),
        ("penalty_repeat", "repetition_penalty"),
    ];
    let settings = names.into_iter().filter_map(|(own, theirs)| {
        Some((
            theirs.to_owned(),
            metadata.get(&format!("general.sampling.{own}"))?.clone(),
        ))
    });
    let sampling = Json::parse(&Value::Object(settings.collect()).to_string())
        .and_then(|json| sampling(&json));
    Ok(Text {
        start_token: id("bos"),
        special_tokens: variables
            .iter()
            .map(|&(name, token)| (name.into(), token.into()))
            .collect(),
        tokenizer,
        chat_template,
        end_tokens,
        sampling,
    })
}
