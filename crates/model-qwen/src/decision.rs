//! Gives a decision model's format the weights of its head.

use std::sync::Arc;

use furcate_checkpoint::Tensors;
use furcate_checkpoint::decision::{Decision, HEAD};
use furcate_checkpoint::files::{damaged, unreadable};
use furcate_checkpoint::settings::unsupported;
use furcate_core::Result;
use furcate_core::decision::Format;

use crate::decoder;
use crate::sources::Sources;

pub(crate) fn with_weights(decision: Decision, sources: &Sources) -> Result<Arc<Format>> {
    let Decision {
        mut format,
        head_file,
        ..
    } = decision;
    let Some(head) = &mut format.head else {
        return Ok(Arc::new(format));
    };
    let file = head_file
        .map(|path| Tensors::open_under(&path, HEAD))
        .transpose()?;
    let (tensors, hidden) = (
        file.as_ref().unwrap_or(&sources.tensors),
        sources.config.hidden,
    );
    let [weight, bias] = ["weight", "bias"].map(|name| format!("{HEAD}{name}"));
    let Some(&[outputs @ 2..=65536, _]) = tensors.shape(&weight) else {
        return Err(damaged(
            tensors.folder(),
            "the decision head's matrix is missing or misshapen",
        ));
    };
    let values = |name: &str, shape: &[usize]| {
        tensors
            .get(name, shape)?
            .values()
            .map_err(|error| unreadable(tensors.folder(), error))
    };
    let norm = decoder::final_norm(sources)?.ok_or_else(|| {
        unsupported(
            "a decision head on several residual streams",
            "use one on an earlier Qwen",
        )
    })?;
    head.weights = values(&weight, &[outputs, hidden])?;
    head.weights
        .iter_mut()
        .zip(norm.iter().cycle())
        .for_each(|(own, factor)| *own *= factor);
    let biases = tensors
        .shape(&bias)
        .map(|_| values(&bias, &[outputs]))
        .transpose()?;
    (head.biases, head.epsilon) = (biases.unwrap_or(vec![0.0; outputs]), sources.config.epsilon);
    if !head
        .weights
        .iter()
        .chain(&head.biases)
        .all(|own| own.is_finite())
    {
        return Err(damaged(
            tensors.folder(),
            "the decision head's weights are not finite",
        ));
    }
    Ok(Arc::new(format))
}
