//! Linear layers, with the low-rank update of a LoRA adapter where there is one.

use furcate_core::Result;
use furcate_kernels::{Kernels, List, Rows};

/// A linear layer whose matrices are of type `M`: one matrix, or one for each expert.
pub(super) struct Projection<M> {
    pub weights: M,
    /// An adapter's update stays apart, because adding it to 16-bit weights would round it away.
    pub lora: Option<Lora<M>>,
}

pub(super) struct Lora<M> {
    pub down: M,
    /// This includes the adapter's scale.
    pub up: M,
}

/// The name and the shape of a linear layer in a checkpoint.
pub(super) struct LinearSpec {
    /// The name of its tensors, without `.weight` or `.bias`.
    pub module: String,
    pub outputs: usize,
    pub inputs: usize,
    pub has_bias: bool,
}

impl LinearSpec {
    /// The module `parent.name`, without a bias.
    pub fn new(parent: &str, name: &str, outputs: usize, inputs: usize) -> Self {
        Self {
            module: format!("{parent}.{name}"),
            outputs,
            inputs,
            has_bias: false,
        }
    }

    pub fn with_bias(self, has_bias: bool) -> Self {
        Self { has_bias, ..self }
    }

    pub fn weight_name(&self) -> String {
        format!("{}.weight", self.module)
    }
}

/// Multiplies each input by its matrix, all in one operation.
pub(super) type Matmuls<'a, K, M> = &'a dyn Fn(&[(&Rows<K>, &M)]) -> List<Rows<K>>;

impl<M> Projection<M> {
    pub fn forward<K: Kernels<Weights = M>>(&self, kernels: &K, x: &Rows<K>) -> Rows<K> {
        project(kernels, x, [self]).remove(0)
    }

    /// The same layer with each matrix converted.
    pub fn try_map<T>(&self, convert: impl Fn(&M) -> Result<T>) -> Result<Projection<T>> {
        let lora = match &self.lora {
            Some(lora) => Some(Lora {
                down: convert(&lora.down)?,
                up: convert(&lora.up)?,
            }),
            None => None,
        };
        Ok(Projection {
            weights: convert(&self.weights)?,
            lora,
        })
    }
}

/// Applies several layers to one input, in one operation.
pub(super) fn project<'a, K: Kernels>(
    kernels: &K,
    x: &Rows<K>,
    layers: impl IntoIterator<Item = &'a Projection<K::Weights>>,
) -> List<Rows<K>> {
    let layers = List::from_iter(layers);
    project_with(kernels, &|matmuls| kernels.linear(matmuls), x, &layers)
}

/// As [`project`], for a fixed number of layers, so that the caller can name each output.
pub(super) fn project_array<K: Kernels, const COUNT: usize>(
    kernels: &K,
    x: &Rows<K>,
    layers: [&Projection<K::Weights>; COUNT],
) -> [Rows<K>; COUNT] {
    into_array(project(kernels, x, layers))
}

/// The first outputs of [`project_with`], as an array.
pub(super) fn into_array<T, const COUNT: usize>(outputs: List<T>) -> [T; COUNT] {
    let mut outputs = outputs.into_iter();
    std::array::from_fn(|_| outputs.next().expect("each layer has an output"))
}

/// As [`project`], for any type of matrix. Adapters take one more operation, for all layers together.
pub(super) fn project_with<K: Kernels, M>(
    kernels: &K,
    matmuls: Matmuls<K, M>,
    x: &Rows<K>,
    layers: &[&Projection<M>],
) -> List<Rows<K>> {
    let loras = || layers.iter().flat_map(|layer| &layer.lora);
    let mut inputs: List<_> = layers.iter().map(|layer| (x, &layer.weights)).collect();
    inputs.extend(loras().map(|lora| (x, &lora.down)));
    let mut outputs = matmuls(&inputs);
    if outputs.len() == layers.len() {
        return outputs;
    }

    let low_rank: List<_> = outputs.drain(layers.len()..).collect();
    let inputs: List<_> = low_rank
        .iter()
        .zip(loras())
        .map(|(x, lora)| (x, &lora.up))
        .collect();
    let mut updates = matmuls(&inputs).into_iter();
    let mut adapted = List::new();
    for (mut output, layer) in outputs.into_iter().zip(layers) {
        if layer.lora.is_some() {
            output = kernels.add(output, updates.next().expect("each adapter has an update"));
        }
        adapted.push(output);
    }
    adapted
}
