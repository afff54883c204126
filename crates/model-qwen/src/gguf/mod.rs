//! A GGUF file, translated into transformers' names for its settings and tensors.
//!
//! Its converter also changes some tensors, which the decoder undoes as it loads them: norms hold
//! the one that is otherwise added to them, decays are `-exp(A_log)`, and value heads are tiled.

mod names;
mod settings;

use std::path::Path;

use furcate_checkpoint::files::{damaged, in_file};
use furcate_checkpoint::gguf::{Header, read_header, read_text};
use furcate_checkpoint::{Stored, Tensors, decision};
use furcate_core::Result;
use serde_json::{Map, Value};

use self::names::renamed;
use crate::checkpoint::Opened;
use crate::config::Config;
use crate::head::PREFIX;

struct Metadata {
    all: Map<String, Value>,
    architecture: String,
}

impl Metadata {
    fn read(path: &Path) -> Result<(Self, Vec<(String, Stored)>)> {
        let Header {
            metadata: all,
            tensors,
        } = read_header(path)?;
        let architecture = all
            .get("general.architecture")
            .and_then(Value::as_str)
            .unwrap_or_default()
            .to_owned();
        Ok((Self { all, architecture }, tensors))
    }

    /// A list of whole numbers, which is empty if it is anything else.
    fn list(&self, key: &str) -> Vec<i64> {
        let values = self
            .all
            .get(&format!("{}.{key}", self.architecture))
            .and_then(Value::as_array);
        values
            .and_then(|values| values.iter().map(Value::as_i64).collect())
            .unwrap_or_default()
    }

    /// Ollama gives some by layer, with zero where a layer has no use for it.
    fn own(&self, key: &str) -> Option<&Value> {
        let value = self.all.get(&format!("{}.{key}", self.architecture))?;
        let Some(by_layer) = value.as_array() else {
            return Some(value).filter(|&own| *own != 0);
        };
        let mut used = by_layer.iter().filter(|&own| *own != 0);
        let first = used.next()?;
        Some(if used.all(|own| own == first) {
            first
        } else {
            value
        })
    }

    fn size(&self, key: &str) -> usize {
        self.own(key).and_then(Value::as_u64).unwrap_or(0) as usize
    }

    /// The count of blocks includes the MTP head's.
    fn layers(&self) -> usize {
        self.size("block_count")
            .saturating_sub(self.size("nextn_predict_layers"))
    }
}

pub(crate) fn open(path: &Path) -> Result<Opened> {
    let (metadata, tensors) = Metadata::read(path)?;
    let translate = || {
        let decision = decision::read_gguf(&metadata.all, &metadata.architecture)?;
        let head_has_own_names = tensors.iter().any(|(name, _)| name.starts_with("mtp."));
        let tensors = Tensors::of_gguf(path, renamed(&metadata, tensors)?);
        let is_usual = metadata.architecture != "qwen3next";
        let tiled_value_heads = metadata
            .own("ssm.v_head_reordered")
            .map_or(is_usual, |own| own != false);
        let config = Config {
            tiled_value_heads,
            head_has_own_names,
            ..settings::config(&metadata, &tensors)?
        };
        let text = read_text(&metadata.all, config.vocab_size)?;
        Ok((config, tensors, text, decision))
    };
    translate().map_err(in_file(path))
}

/// The MTP head of a file, which may hold nothing else but the embedding and the output.
pub(crate) fn open_head(path: &Path) -> Result<Tensors> {
    let (metadata, tensors) = Metadata::read(path)?;
    let mut tensors = renamed(&metadata, tensors).map_err(in_file(path))?;
    tensors.retain(|name, _| name.starts_with(PREFIX));
    if tensors.is_empty() {
        return Err(damaged(
            path,
            "this file has no MTP head; name one that has",
        ));
    }
    Ok(Tensors::of_gguf(path, tensors))
}

pub(crate) fn has_only_a_head(path: &Path) -> bool {
    Metadata::read(path).is_ok_and(|(metadata, tensors)| {
        metadata.size("nextn_predict_layers") > 0
            && !tensors.iter().any(|(name, _)| name.starts_with("blk.0."))
    })
}
