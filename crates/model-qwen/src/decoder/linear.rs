use furcate_kernels::{Kernels, Rows};

use super::loader::Storage;

pub(super) struct Linear<S: Storage> {
    pub weights: S::Matrix,
    /// An adapter's update stays apart, because adding it to 16-bit weights would round it away.
    pub update: Option<LowRank<S>>,
}

pub(super) struct LowRank<S: Storage> {
    pub down: S::Matrix,
    /// With the adapter's scale in it.
    pub up: S::Matrix,
}

impl<K: Kernels> Linear<K> {
    pub fn apply(&self, kernels: &K, x: &Rows<K>) -> Rows<K> {
        let [output] = project(kernels, x, [self]);
        output
    }
}

/// Applies several layers to one input.
pub(super) fn project<K: Kernels, const N: usize>(
    kernels: &K,
    x: &Rows<K>,
    layers: [&Linear<K>; N],
) -> [Rows<K>; N] {
    let outputs = apply_all(kernels, &layers.map(|layer| (x, layer)));
    outputs.try_into().expect("there is an output for each layer")
}

/// Applies each layer to its input, all in one operation, so that threads share the work evenly.
pub(super) fn apply_all<K: Kernels>(
    kernels: &K,
    layers: &[(&Rows<K>, &Linear<K>)],
) -> Vec<Rows<K>> {
    let updates = || layers.iter().filter_map(|&(x, layer)| Some((x, layer.update.as_ref()?)));
    let bases = layers.iter().map(|&(x, layer)| (x, &layer.weights));
    let products: Vec<_> = bases.chain(updates().map(|(x, update)| (x, &update.down))).collect();
    let mut outputs = kernels.linear(&products);
    let narrow = outputs.split_off(layers.len());
    if narrow.is_empty() {
        return outputs;
    }
    let products: Vec<_> =
        narrow.iter().zip(updates()).map(|(x, (_, update))| (x, &update.up)).collect();
    let mut changes = kernels.linear(&products).into_iter();
    let outputs = outputs.into_iter().zip(layers).map(|(output, (_, layer))| {
        match layer.update.as_ref().and_then(|_| changes.next()) {
            Some(change) => output + change,
            None => output,
        }
    });
    outputs.collect()
}
