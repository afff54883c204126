//! Gives a decision model's format the weights of its head.

use std::ops::RangeInclusive;
use std::sync::Arc;

use furcate_checkpoint::Tensors;
use furcate_checkpoint::decision::{Decision, Format, HEAD_PREFIX};
use furcate_checkpoint::files::{damaged, unreadable};
use furcate_checkpoint::settings::unsupported;
use furcate_core::Result;

use crate::decoder;
use crate::sources::Sources;

/// A head tells at least two answers apart. The upper bound keeps a damaged shape from taking all memory.
const HEAD_OUTPUTS: RangeInclusive<usize> = 2..=65_536;

/// The model's format, with the weights of its head read in, if it has a head.
pub(super) fn load(decision: Decision, sources: &Sources) -> Result<Arc<Format>> {
    let mut format = decision.format;
    let Some(head) = &mut format.head else {
        return Ok(Arc::new(format));
    };
    let file = decision
        .head_file
        .map(|path| Tensors::open_under(&path, HEAD_PREFIX))
        .transpose()?;
    let tensors = file.as_ref().unwrap_or(&sources.tensors);
    let read_values = |name: &str, shape: &[usize]| {
        let view = tensors.get(name, shape)?;
        view.values()
            .map_err(|error| unreadable(tensors.folder(), error))
    };

    let weight_name = format!("{HEAD_PREFIX}weight");
    let outputs = match tensors.shape(&weight_name) {
        Some(&[outputs, _]) if HEAD_OUTPUTS.contains(&outputs) => outputs,
        _ => {
            return Err(damaged(
                tensors.folder(),
                "the decision head's matrix is missing or misshapen",
            ));
        }
    };
    let Some(final_norm) = decoder::final_norm_weight(sources)? else {
        return Err(unsupported(
            "a decision head on several residual streams",
            "use one on an earlier Qwen",
        ));
    };
    // The head is given hidden rows from before the final norm, so that norm's weight is folded in.
    head.weights = read_values(&weight_name, &[outputs, sources.config.hidden_size])?;
    for (weight, factor) in head.weights.iter_mut().zip(final_norm.iter().cycle()) {
        *weight *= factor;
    }
    head.epsilon = sources.config.epsilon;

    let bias_name = format!("{HEAD_PREFIX}bias");
    head.biases = match tensors.shape(&bias_name) {
        Some(_) => read_values(&bias_name, &[outputs])?,
        None => vec![0.0; outputs],
    };
    if !head
        .weights
        .iter()
        .chain(&head.biases)
        .all(|value| value.is_finite())
    {
        return Err(damaged(
            tensors.folder(),
            "the decision head's weights are not finite",
        ));
    }
    Ok(Arc::new(format))
}
