use furcate_core::Result;
use furcate_kernels::{Kernels, List, Rows};

use super::storage::Storage;

pub(super) type Linear<S> = Projection<<S as Storage>::Matrix>;

/// `M` is one matrix, or one for each expert.
pub(super) struct Projection<M> {
    pub weights: M,
    /// An adapter's update stays apart, because adding it to 16-bit weights would round it away.
    pub update: Option<LowRank<M>>,
}

pub(super) struct LowRank<M> {
    pub down: M,
    /// With the adapter's scale in it.
    pub up: M,
}

pub(super) type Multiply<'a, K, M> = &'a dyn Fn(&[(&Rows<K>, &M)]) -> List<Rows<K>>;

impl<M> Projection<M> {
    pub fn try_map<T>(&self, change: impl Fn(&M) -> Result<T>) -> Result<Projection<T>> {
        let update = self.update.as_ref().map(|own| {
            Ok(LowRank {
                down: change(&own.down)?,
                up: change(&own.up)?,
            })
        });
        Ok(Projection {
            weights: change(&self.weights)?,
            update: update.transpose()?,
        })
    }

    pub fn apply<K: Kernels<Weights = M>>(&self, kernels: &K, x: &Rows<K>) -> Rows<K> {
        project(kernels, x, [self]).remove(0)
    }
}

pub(super) fn project<'a, K: Kernels>(
    kernels: &K,
    x: &Rows<K>,
    layers: impl IntoIterator<Item = &'a Projection<K::Weights>>,
) -> List<Rows<K>> {
    project_with(
        kernels,
        &|products| kernels.linear(products),
        x,
        &List::from_iter(layers),
    )
}

/// As [`project`], for a fixed number of layers.
pub(super) fn project_each<K: Kernels, const COUNT: usize>(
    kernels: &K,
    x: &Rows<K>,
    layers: [&Projection<K::Weights>; COUNT],
) -> [Rows<K>; COUNT] {
    let mut outputs = project(kernels, x, layers).into_iter();
    layers.map(|_| outputs.next().expect("each layer has an output"))
}

/// Applies several layers to one input, all in one operation.
pub(super) fn project_with<K: Kernels, M>(
    kernels: &K,
    multiply: Multiply<K, M>,
    x: &Rows<K>,
    layers: &[&Projection<M>],
) -> List<Rows<K>> {
    let updates = || layers.iter().flat_map(|layer| &layer.update);
    let matrices = layers
        .iter()
        .map(|layer| &layer.weights)
        .chain(updates().map(|update| &update.down));
    let mut outputs = multiply(&matrices.map(|matrix| (x, matrix)).collect::<List<_>>());
    let narrow: List<_> = outputs.drain(layers.len()..).collect();
    if narrow.is_empty() {
        return outputs;
    }
    let products: List<_> = narrow
        .iter()
        .zip(updates())
        .map(|(x, update)| (x, &update.up))
        .collect();
    let mut changes = multiply(&products).into_iter();
    let outputs = outputs.into_iter().zip(layers).map(|(output, layer)| {
        match layer.update.as_ref().and_then(|_| changes.next()) {
            Some(change) => kernels.add(output, change),
            None => output,
        }
    });
    outputs.collect()
}
