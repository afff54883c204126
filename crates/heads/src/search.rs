//! Searches for the layer and the pooling that answer a question best.

use std::thread;

use furcate_decide::Question;

use crate::example::Sample;
use crate::features::TextFeatures;
use crate::head::Head;
use crate::pooling::{FeatureSpec, Pooling};
use crate::ridge::{self, RidgeFit};

/// The candidates are compared on at most this many samples, since the time of a fit is cubic.
const MAX_COMPARED_SAMPLES: usize = 1024;
/// The candidates are the layers at 2/8, 3/8 and so on up to 8/8 of the model's depth.
const EIGHTHS: usize = 8;

pub(crate) struct BestHead {
    pub head: Head,
    pub penalty: f64,
    pub temperature: f64,
}

/// Each pooling at each candidate layer. Of candidates with the same loss, the first wins.
pub(crate) fn candidate_specs(question: &Question, layer_count: usize) -> Vec<FeatureSpec<'_>> {
    let mut layers: Vec<usize> = (2..=EIGHTHS)
        .map(|eighths| (eighths * layer_count).div_ceil(EIGHTHS))
        .collect();
    layers.dedup();
    let mut specs = Vec::new();
    for layer in layers {
        for pooling in [Pooling::Mean, Pooling::Last, Pooling::Means] {
            specs.push(FeatureSpec {
                instructions: &question.instructions,
                layer,
                pooling,
            });
        }
    }
    specs
}

/// Fits a head on all the samples, with the candidate that has the lowest leave-one-out loss.
pub(crate) fn best_head(
    question: &Question,
    layer_count: usize,
    texts: &[TextFeatures],
    samples: &[Sample],
) -> BestHead {
    let fit_ridge = |spec: FeatureSpec, samples: &[Sample]| -> RidgeFit {
        let mut features = Vec::new();
        let mut labels = Vec::new();
        for sample in samples {
            features.push(texts[sample.text].pooled(spec));
            labels.push(sample.label);
        }
        ridge::fit(&features, &labels, question.options.len())
    };
    let specs = candidate_specs(question, layer_count);
    let compared = evenly_spaced(samples, MAX_COMPARED_SAMPLES);
    let losses = losses_in_parallel(&specs, |spec| fit_ridge(spec, &compared).loss);
    let best = (0..specs.len()).min_by(|&left, &right| losses[left].total_cmp(&losses[right]));
    let spec = specs[best.expect("there is a layer")];

    let fit = fit_ridge(spec, samples);
    let options = question.options.iter();
    let head = Head {
        id: question.id.clone(),
        kind: question.kind.name().to_owned(),
        instructions: question.instructions.clone(),
        options: options.map(|option| option.name.clone()).collect(),
        layer: spec.layer,
        pooling: spec.pooling,
        linear: fit.linear,
    };
    BestHead {
        head,
        penalty: fit.penalty,
        temperature: fit.temperature,
    }
}

fn evenly_spaced(samples: &[Sample], max_count: usize) -> Vec<Sample> {
    let count = samples.len().min(max_count);
    (0..count)
        .map(|index| samples[index * samples.len() / count])
        .collect()
}

fn losses_in_parallel(specs: &[FeatureSpec], loss: impl Fn(FeatureSpec) -> f64 + Sync) -> Vec<f64> {
    let thread_count = thread::available_parallelism().map_or(1, usize::from);
    let chunk_size = specs.len().div_ceil(thread_count);
    let mut losses = vec![0.0; specs.len()];
    thread::scope(|scope| {
        for (specs, losses) in specs.chunks(chunk_size).zip(losses.chunks_mut(chunk_size)) {
            scope.spawn(|| {
                for (&spec, result) in specs.iter().zip(losses) {
                    *result = loss(spec);
                }
            });
        }
    });
    losses
}
