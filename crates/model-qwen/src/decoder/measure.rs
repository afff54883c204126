//! A dry run of loading, which reads no matrices. It checks a checkpoint's tensors and measures them.

use furcate_checkpoint::adapter::{self, Adapter};
use furcate_checkpoint::decision;
use furcate_checkpoint::files::damaged;
use furcate_checkpoint::retrieval::{CLASSIFIER, CLASSIFIER_BIAS};
use furcate_core::Result;

use super::layer::Layer;
use super::load::{ByteCounter, Loader, TensorReader, size_in_memory};
use super::weights::Weights;
use crate::config::MlpConfig;
use crate::pipeline::LayerSizes;
use crate::sources::Sources;
use crate::tensor_names::{EMBEDDING, MTP_LAYER_PREFIX, MTP_PREFIX};
use crate::vision::is_of_tower;

/// What the config gives too, and the scales of another engine's KV cache.
const SKIPPED_ENDINGS: [&str; 3] = [
    "rotary_emb.inv_freq",
    "self_attn.k_scale",
    "self_attn.v_scale",
];
/// An expert has a gate, an up and a down projection.
const PROJECTIONS_PER_EXPERT: usize = 3;

/// What a model's weights would take if all were in memory, in bytes. N-gram tables never are.
#[derive(Clone, Copy)]
pub(crate) struct WeightSizes {
    pub total: usize,
    /// The experts that could stay on disk.
    pub experts: usize,
    /// The most of those that one layer has.
    pub max_layer_experts: usize,
    /// What one token does not read: the experts that it is not routed to, and an untied embedding.
    pub inactive: usize,
}

/// Checks that every tensor is used at the right shape or knowingly skipped, and measures those
/// that are used.
pub(crate) fn check_and_measure(sources: &Sources) -> Result<WeightSizes> {
    let counter = ByteCounter::default();
    let mut loader = Loader::new(&counter, sources);
    Weights::load(&mut loader)?;
    let mut reader = loader.reader;

    // The engine's process has checked the whole of a model that runs in stages.
    if sources.layers.len() == sources.config.layers.len() {
        check_all_tensors_used(&reader)?;
    }

    let experts = loader.offloadable_bytes.iter().sum();
    let layers = loader.offloadable_bytes.chunks(PROJECTIONS_PER_EXPERT);
    Ok(WeightSizes {
        total: counter.bytes(),
        experts,
        max_layer_experts: layers.map(|layer| layer.iter().sum()).max().unwrap_or(0),
        inactive: inactive_bytes(&mut reader, experts)?,
    })
}

/// The size of each layer, for splitting the model into stages.
pub(crate) fn layer_sizes(sources: &Sources) -> Result<LayerSizes> {
    let counter = ByteCounter::default();
    let mut loader = Loader::new(&counter, sources);
    let mut sizes = Vec::new();
    for (index, layer) in sources.config.layers.iter().enumerate() {
        let bytes_before = counter.bytes();
        Layer::load(&mut loader, &format!("layers.{index}."), layer)?;
        sizes.push(counter.bytes() - bytes_before);
    }
    let last = sizes.len() - 1;
    let lm_head = loader.reader.lm_head_name()?;
    sizes[0] += size_in_memory(&loader.reader.vocabulary_matrix(EMBEDDING)?);
    sizes[last] += size_in_memory(&loader.reader.vocabulary_matrix(lm_head)?);
    Ok(LayerSizes(sizes))
}

fn check_all_tensors_used(reader: &TensorReader) -> Result<()> {
    check_model_tensors_used(reader)?;
    if reader.sources.mtp.is_some() {
        check_mtp_tensors_used(reader)?;
    }
    for (number, adapter) in reader.sources.adapters.iter().enumerate() {
        check_adapter_tensors_used(reader, adapter, number)?;
    }
    Ok(())
}

/// Whether text need not go through a tensor.
fn is_in_skipped_part(name: &str) -> bool {
    is_of_tower(name) || name.starts_with(MTP_PREFIX)
}

fn check_model_tensors_used(reader: &TensorReader) -> Result<()> {
    let tensors = &reader.sources.tensors;
    for name in tensors.names() {
        let is_redundant = name.starts_with("lm_head.")
            || SKIPPED_ENDINGS.iter().any(|ending| name.ends_with(ending));
        let is_decision_head =
            reader.config().has_decision_head && name.starts_with(decision::HEAD_PREFIX);
        if reader.used.contains(name)
            || is_in_skipped_part(name)
            || is_redundant
            || is_decision_head
            || [CLASSIFIER, CLASSIFIER_BIAS].contains(&name)
        {
            continue;
        }
        let cause = format!(
            "the tensor {name} has no place in the model that config.json describes; \
             the config and the weights must come from the same model"
        );
        return Err(damaged(tensors.folder(), cause));
    }
    Ok(())
}

fn check_mtp_tensors_used(reader: &TensorReader) -> Result<()> {
    let tensors = reader.sources.tensors_for(MTP_PREFIX);
    for name in tensors.names() {
        if name.starts_with(MTP_LAYER_PREFIX) && !reader.used.contains(name) {
            let cause = format!("the tensor {name} has no place in an MTP head for this model");
            return Err(damaged(tensors.folder(), cause));
        }
    }
    Ok(())
}

fn check_adapter_tensors_used(
    reader: &TensorReader,
    adapter: &Adapter,
    number: usize,
) -> Result<()> {
    for name in adapter.tensors.names() {
        let module = name.split(".lora_").next().unwrap_or_default();
        let adapts_skipped_part =
            is_in_skipped_part(name) && reader.has(&format!("{module}.weight"));
        if reader.used_of_adapters[number].contains(name) || adapts_skipped_part {
            continue;
        }
        let cause = format!(
            "the tensor {name} matches no projection of this model; \
             use the model that the adapter was trained on, or {}",
            adapter::MERGE_REMEDY
        );
        return Err(damaged(adapter.tensors.folder(), cause));
    }
    Ok(())
}

fn inactive_bytes(reader: &mut TensorReader, expert_bytes: usize) -> Result<usize> {
    let experts = reader
        .config()
        .layers
        .iter()
        .find_map(|layer| match layer.mlp {
            MlpConfig::Experts(experts) => Some(experts),
            MlpConfig::Dense { .. } => None,
        });
    let mut bytes = 0;
    if let Some(experts) = experts {
        bytes += expert_bytes / experts.count * (experts.count - experts.active);
    }
    if reader.has_untied_lm_head()? {
        bytes += size_in_memory(&reader.vocabulary_matrix(EMBEDDING)?);
    }
    Ok(bytes)
}

/// The weight of the norm after the last layer. A model with several residual streams has none.
pub(crate) fn final_norm_weight(sources: &Sources) -> Result<Option<Vec<f32>>> {
    if sources.config.streams.is_some() {
        return Ok(None);
    }
    TensorReader::new(sources)
        .norm_weight("norm", sources.config.hidden_size)
        .map(Some)
}

/// The LM head as it is stored.
pub(crate) fn lm_head_view(sources: &Sources) -> Result<furcate_checkpoint::View> {
    let mut reader = TensorReader::new(sources);
    let name = reader.lm_head_name()?;
    reader.view(
        name,
        &[sources.config.vocab_size, sources.config.hidden_size],
    )
}
