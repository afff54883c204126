//! Loads a checkpoint without reading its weights, to check it.

use furcate_checkpoint::adapter::{self, Adapter};
use furcate_checkpoint::decision;
use furcate_checkpoint::files::damaged;
use furcate_core::Result;

use super::loader::Loader;
use super::storage::{Tally, size_in_memory};
use super::weights::{EMBEDDING, Weights};
use crate::config::{ExpertsConfig, MlpConfig};
use crate::head;
use crate::sources::Sources;

/// Parts of a checkpoint that text need not go through.
const SKIPPED_PREFIXES: [&str; 5] = ["visual.", "vision_tower.", "v.", "mm.", head::PREFIX];
/// What the config gives too, and the scales of another engine's KV cache.
const SKIPPED_ENDINGS: [&str; 3] = [
    "rotary_emb.inv_freq",
    "self_attn.k_scale",
    "self_attn.v_scale",
];

/// The matrix that projects onto the vocabulary, and the weight of the norm before it.
#[cfg(feature = "unstable-training")]
pub(crate) fn output(sources: &Sources) -> Result<(furcate_checkpoint::View, Option<Vec<f32>>)> {
    let (
        tally,
        &crate::config::Config {
            vocab_size, hidden, ..
        },
    ) = (Tally::default(), &sources.config);
    let mut loader = Loader::new(&tally, sources);
    let name = if loader.has_own_output()? {
        "lm_head.weight"
    } else {
        EMBEDDING
    };
    Ok((
        loader.view(name, &[vocab_size, hidden])?,
        final_norm(sources)?,
    ))
}

/// The weight of the norm after the last layer. Several residual streams have a mixer instead.
pub(crate) fn final_norm(sources: &Sources) -> Result<Option<Vec<f32>>> {
    let weight =
        || Loader::new(&Tally::default(), sources).norm_weight("norm", sources.config.hidden);
    sources.config.streams.is_none().then(weight).transpose()
}

/// What a model's weights would take if all were in memory, in bytes. N-gram tables never are.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub all: usize,
    /// The experts that could stay on disk, and the most of those that one layer needs at once.
    pub experts: usize,
    pub layer_experts: usize,
    /// What one token does not read: the experts that it passes by, and an untied embedding.
    pub idle: usize,
}

/// Checks that every tensor is used at the right shape or knowingly skipped, and measures those
/// that are used.
pub(crate) fn measure(sources: &Sources) -> Result<Sizes> {
    let tally = Tally::default();
    let mut loader = Loader::new(&tally, sources);
    Weights::load(&mut loader)?;

    let skipped = |name: &str| {
        SKIPPED_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
    };
    let derived = |name: &str| {
        name.starts_with("lm_head.") || SKIPPED_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    let mut unused = sources
        .tensors
        .names()
        .filter(|name| !loader.used.contains(*name));
    let decides = |name: &str| sources.config.has_decision_head && name.starts_with(decision::HEAD);
    if let Some(name) = unused.find(|name| !skipped(name) && !derived(name) && !decides(name)) {
        let cause = format!(
            "the tensor {name} has no place in the model that config.json describes; \
                 the config and the weights must come from the same model"
        );
        return Err(damaged(sources.tensors.folder(), cause));
    }
    let head = sources.holding(head::PREFIX);
    let stray = |name: &&str| name.starts_with("mtp.layers.0.") && !loader.used.contains(*name);
    if let Some(name) = head.names().find(stray).filter(|_| sources.head.is_some()) {
        let cause = format!("the tensor {name} has no place in an MTP head for this model");
        return Err(damaged(head.folder(), cause));
    }
    if let Some(Adapter { tensors, .. }) = &sources.adapter {
        let adapts_skipped = |name: &str| {
            let module = name.split(".lora_").next().unwrap_or_default();
            skipped(name) && loader.has(&format!("{module}.weight"))
        };
        let mut unused = tensors
            .names()
            .filter(|name| !loader.adapted.contains(*name));
        if let Some(name) = unused.find(|name| !adapts_skipped(name)) {
            let cause = format!(
                "the tensor {name} matches no projection of this model; \
                     use the model that the adapter was trained on, or {}",
                adapter::MERGE
            );
            return Err(damaged(tensors.folder(), cause));
        }
    }
    let layer_experts = loader
        .stack_bytes
        .chunks(3)
        .map(|layer| layer.iter().sum())
        .max()
        .unwrap_or(0);
    let (experts, idle) = (loader.stack_bytes.iter().sum(), idle_bytes(&mut loader)?);
    Ok(Sizes {
        all: tally.0.get(),
        experts,
        layer_experts,
        idle,
    })
}

fn idle_bytes(loader: &mut Loader<Tally>) -> Result<usize> {
    let config = loader.config();
    let experts = config.layers.iter().find_map(|layer| match layer.mlp {
        MlpConfig::Experts(ExpertsConfig { count, active, .. }) => {
            Some(loader.stack_bytes.iter().sum::<usize>() / count * (count - active))
        }
        MlpConfig::Dense { .. } => None,
    });
    let embedding =
        size_in_memory(&loader.weights(EMBEDDING, &[config.vocab_size, config.hidden])?);
    Ok(experts.unwrap_or(0)
        + if loader.has_own_output()? {
            embedding
        } else {
            0
        })
}
