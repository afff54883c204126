//! Reads the recipe in a GGUF file's metadata.

use furcate_core::{Error, Result, Tokenizer};
use furcate_retrieval::{DEFAULT_INSTRUCTION, PoolingMode, RerankPrompt};
use serde_json::{Map, Value};

use super::{CLASSIFIER, Recipe, ScoreHead};
use crate::settings::unsupported;
use crate::tensors::Tensors;

// The values of `ARCHITECTURE.pooling_type`.
const NONE: u64 = 0;
const MEAN: u64 = 1;
const CLS: u64 = 2;
const LAST: u64 = 3;
const RANK: u64 = 4;

/// Reads a file's recipe. Its classifier must have been renamed to [`CLASSIFIER`].
pub fn read_gguf(
    metadata: &Map<String, Value>,
    architecture: &str,
    tensors: &Tensors,
    tokenizer: &Tokenizer,
) -> Result<Recipe> {
    let setting = |key: &str| {
        metadata
            .get(&format!("{architecture}.{key}"))
            .unwrap_or(&Value::Null)
    };
    let mut recipe = Recipe::default();
    let pooling_type = setting("pooling_type").as_u64().unwrap_or(NONE);
    match pooling_type {
        NONE | RANK => {}
        MEAN => recipe.modes.push(PoolingMode::Mean),
        CLS => recipe.modes.push(PoolingMode::Cls),
        LAST => recipe.modes.push(PoolingMode::Last),
        other => {
            return Err(unsupported(
                format!("pooling_type {other}"),
                "use another file",
            ));
        }
    }

    if let Some(shape) = tensors.shape(CLASSIFIER) {
        // GGUF leaves out a dimension of one.
        let label_count = if let [count, _] = shape { *count } else { 1 };
        let first_label = setting("classifier.output_labels")[0].as_str();
        recipe.head = Some(ScoreHead::of_classifier(
            label_count,
            first_label.unwrap_or("yes"),
        )?);
        let prompt = metadata
            .get("tokenizer.chat_template.rerank")
            .and_then(Value::as_str);
        recipe.rerank_prompt = prompt.map(RerankPrompt::of_gguf);
    } else if pooling_type == RANK {
        // The converter drops a reranker's output layer, so that cannot stand in.
        return Err(Error::input(
            "it is marked as a reranker, but has no classifier (cls.output.weight); \
             convert it again with a newer llama.cpp",
        ));
    }

    if is_qwen3_embedding(metadata) {
        // A GGUF records no prompts, and early ones have no closing token, or the wrong one.
        recipe.modes = vec![PoolingMode::Last];
        recipe.closing = tokenizer.token_id("<|endoftext|>");
        let query_prompt = format!("Instruct: {DEFAULT_INSTRUCTION}\nQuery:");
        recipe.prompts.insert("query".to_owned(), query_prompt);
        recipe.prompts.insert("document".to_owned(), String::new());
    }
    Ok(recipe)
}

fn is_qwen3_embedding(metadata: &Map<String, Value>) -> bool {
    let name = metadata.get("general.name").and_then(Value::as_str);
    let name = name.unwrap_or_default().to_lowercase();
    name.replace(['-', '_'], " ").starts_with("qwen3 embedding")
}
