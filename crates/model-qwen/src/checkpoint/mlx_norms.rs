//! Tells whether an MLX conversion of Qwen4 has added the one to its norms.
//!
//! Qwen4 multiplies by one plus a norm's weight. Some converters store that sum and some the bare
//! weight, under the same names and config. Only the values tell: the published weights of the
//! norms before attention are about 0 on average, and so the sums are about 1.

use furcate_checkpoint::Tensors;
use furcate_checkpoint::files::{damaged, unreadable};
use furcate_core::Result;

use crate::config::{Config, SHIFTED_NORMS_KEY};

const MAX_MEAN_IF_BARE: f32 = 0.45;
const MIN_MEAN_IF_ADDED: f32 = 0.65;

/// Whether the stored weights include the one. The median layer decides.
pub(super) fn include_one(config: &Config, tensors: &Tensors) -> Result<bool> {
    let mut means = Vec::new();
    for (index, layer) in config.layers.iter().enumerate() {
        let name = format!("layers.{index}.attn_hyper_connection.hc_norm.weight");
        let view = tensors.get(&name, &[layer.stream_count() * config.hidden_size])?;
        let weights = view
            .values()
            .map_err(|error| unreadable(tensors.folder(), error))?;
        means.push(weights.iter().sum::<f32>() / weights.len() as f32);
    }
    means.sort_by(f32::total_cmp);
    match means[means.len() / 2] {
        ..=MAX_MEAN_IF_BARE => Ok(false),
        MIN_MEAN_IF_ADDED.. => Ok(true),
        median => Err(damaged(
            tensors.folder(),
            format!(
                "its norms average {median:.2}, which does not tell whether their converter added 1; \
                 set {SHIFTED_NORMS_KEY} to true or false in the text_config of config.json"
            ),
        )),
    }
}
