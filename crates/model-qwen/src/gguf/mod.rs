//! A GGUF file, translated into transformers' names for its settings and tensors.
//!
//! Its converter also changes some tensors, which the decoder undoes as it loads them: norms hold
//! the one that is otherwise added to them, decays are `-exp(A_log)`, and value heads are tiled.

mod metadata;
mod names;
mod settings;

use std::path::Path;

use furcate_checkpoint::files::{damaged, in_file};
use furcate_checkpoint::gguf::{Header, read_header, read_text};
use furcate_checkpoint::{Tensors, decision, retrieval};
use furcate_core::Result;

use self::metadata::Metadata;
use self::names::rename_tensors;
use crate::model_files::ModelFiles;
use crate::tensor_names::MTP_PREFIX;

pub(crate) fn open(path: &Path) -> Result<ModelFiles> {
    let header = read_header(path)?;
    translate(path, header).map_err(in_file(path))
}

fn translate(path: &Path, header: Header) -> Result<ModelFiles> {
    let metadata = Metadata::new(header.metadata);
    let decision = decision::read_gguf(&metadata.entries, &metadata.architecture)?;
    let has_mtp_names = header
        .tensors
        .iter()
        .any(|(name, _)| name.starts_with(MTP_PREFIX));
    let mut tensors = Tensors::of_gguf(path, rename_tensors(&metadata, header.tensors)?);
    if decision.is_none() {
        // A decision head and a reranker's classifier have the same name in GGUF.
        let name_of = |part: &str| format!("{}{part}", decision::HEAD_PREFIX);
        tensors.rename(&name_of("weight"), retrieval::CLASSIFIER.to_owned());
        tensors.rename(&name_of("bias"), retrieval::CLASSIFIER_BIAS.to_owned());
    }
    let mut config = settings::config(&metadata, &tensors)?;
    config.gguf_has_mtp_names = has_mtp_names;
    let text = read_text(&metadata.entries, config.vocab_size)?;
    let recipe = retrieval::read_gguf(
        &metadata.entries,
        &metadata.architecture,
        &tensors,
        &text.tokenizer,
    );
    Ok(ModelFiles {
        recipe: recipe.map_err(in_file(path)),
        config,
        tensors,
        text,
        decision,
    })
}

/// The MTP head of a file. The file may be a whole model, or have little but the head.
pub(crate) fn open_mtp_head(path: &Path) -> Result<Tensors> {
    let header = read_header(path)?;
    let metadata = Metadata::new(header.metadata);
    let mut tensors = rename_tensors(&metadata, header.tensors).map_err(in_file(path))?;
    tensors.retain(|name, _| name.starts_with(MTP_PREFIX));
    if tensors.is_empty() {
        return Err(damaged(
            path,
            "this file has no MTP head; name one that has",
        ));
    }
    Ok(Tensors::of_gguf(path, tensors))
}

/// Whether the file has an MTP head, and none of the model's own layers.
pub(crate) fn has_only_mtp_head(path: &Path) -> bool {
    let Ok(header) = read_header(path) else {
        return false;
    };
    let has_layers = header
        .tensors
        .iter()
        .any(|(name, _)| name.starts_with("blk.0."));
    !has_layers && Metadata::new(header.metadata).mtp_layer_count() > 0
}
