//! Linear layers, with the low-rank updates of LoRA adapters where there are any.

use std::borrow::Cow;

use furcate_core::Result;
use furcate_kernels::{Kernels, List, RowUpdate, Rows};

use super::adapters::RowAdapters;

/// A linear layer whose matrices are of type `M`: one matrix, or one for each expert.
pub(super) struct Projection<M> {
    pub weights: M,
    /// Each adapter's update, if it has one here. It stays apart from the weights, which all adapters
    /// share. Adding it to 16-bit weights would also round it away.
    pub loras: Vec<Option<Lora<M>>>,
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

/// Applies linear layers to some rows of a pass, each row with its own adapter.
pub(super) struct Projector<'a, K> {
    pub kernels: &'a K,
    pub adapters: Cow<'a, RowAdapters>,
}

/// One adapter's update of one of the layers that are applied together.
struct Update<'a, M> {
    layer: usize,
    lora: &'a Lora<M>,
    /// Which of the groups of rows it is for.
    group: usize,
}

/// The rows that have one adapter.
struct RowGroup<'a, K: Kernels> {
    /// `None` is all rows.
    rows: Option<&'a [usize]>,
    x: Cow<'a, Rows<K>>,
}

impl<M> Projection<M> {
    pub fn forward<K: Kernels<Weights = M>>(
        &self,
        projector: &Projector<K>,
        x: &Rows<K>,
    ) -> Rows<K> {
        projector.project(x, [self]).remove(0)
    }

    pub fn is_adapted(&self) -> bool {
        self.loras.iter().any(Option::is_some)
    }

    /// The same layer with each matrix converted.
    pub fn try_map<T>(&self, convert: impl Fn(&M) -> Result<T>) -> Result<Projection<T>> {
        let convert_lora = |lora: &Lora<M>| {
            Ok(Lora {
                down: convert(&lora.down)?,
                up: convert(&lora.up)?,
            })
        };
        let loras = self
            .loras
            .iter()
            .map(|lora| lora.as_ref().map(convert_lora).transpose());
        Ok(Projection {
            weights: convert(&self.weights)?,
            loras: loras.collect::<Result<_>>()?,
        })
    }
}

/// The first outputs of [`Projector::project_with`], as an array.
pub(super) fn into_array<T, const COUNT: usize>(outputs: List<T>) -> [T; COUNT] {
    let mut outputs = outputs.into_iter();
    std::array::from_fn(|_| outputs.next().expect("each layer has an output"))
}

impl<'a, K: Kernels> Projector<'a, K> {
    pub fn new(kernels: &'a K, adapters: RowAdapters) -> Self {
        let adapters = Cow::Owned(adapters);
        Self { kernels, adapters }
    }

    /// Applies several layers to one input, in one operation.
    pub fn project<'l>(
        &self,
        x: &Rows<K>,
        layers: impl IntoIterator<Item = &'l Projection<K::Weights>>,
    ) -> List<Rows<K>> {
        let layers = List::from_iter(layers);
        self.project_with(&|matmuls| self.kernels.linear(matmuls), x, &layers)
    }

    /// As [`project`](Self::project), for a fixed number of layers, so that the caller can name each output.
    pub fn project_array<const COUNT: usize>(
        &self,
        x: &Rows<K>,
        layers: [&Projection<K::Weights>; COUNT],
    ) -> [Rows<K>; COUNT] {
        into_array(self.project(x, layers))
    }

    /// As [`project`](Self::project), for any type of matrix. Adapters take one more operation, for
    /// all of them and all layers together.
    pub fn project_with<M>(
        &self,
        matmuls: Matmuls<K, M>,
        x: &Rows<K>,
        layers: &[&Projection<M>],
    ) -> List<Rows<K>> {
        let (groups, updates) = self.plan_updates(x, layers);
        let mut inputs: List<_> = layers.iter().map(|layer| (x, &layer.weights)).collect();
        inputs.extend(
            updates
                .iter()
                .map(|update| (&*groups[update.group].x, &update.lora.down)),
        );
        let mut outputs = matmuls(&inputs);
        if updates.is_empty() {
            return outputs;
        }

        let low_rank: List<_> = outputs.drain(layers.len()..).collect();
        let ups = updates.iter().map(|update| &update.lora.up);
        let terms = matmuls(&List::from_iter(low_rank.iter().zip(ups)));
        let mut adapted = List::new();
        for (layer, mut output) in outputs.into_iter().enumerate() {
            let mut partial = List::new();
            for (update, terms) in updates
                .iter()
                .zip(&terms)
                .filter(|(update, _)| update.layer == layer)
            {
                match groups[update.group].rows {
                    Some(rows) => partial.push(RowUpdate { rows, terms }),
                    None => output = self.kernels.add(output, terms.clone()),
                }
            }
            if !partial.is_empty() {
                output = self.kernels.add_to_rows(output, &partial);
            }
            adapted.push(output);
        }
        adapted
    }

    /// The updates that `layers` have for the rows' adapters, and the rows of each such adapter.
    fn plan_updates<'s, M>(
        &'s self,
        x: &'s Rows<K>,
        layers: &[&'s Projection<M>],
    ) -> (List<RowGroup<'s, K>>, List<Update<'s, M>>) {
        let mut groups = List::new();
        let mut updates = List::new();
        let mut add_group = |adapter: Option<usize>, rows: Option<&'s [usize]>| {
            let group = groups.len();
            let count_before = updates.len();
            for (layer, projection) in layers.iter().enumerate() {
                if let Some(Some(lora)) = adapter.and_then(|number| projection.loras.get(number)) {
                    updates.push(Update { layer, lora, group });
                }
            }
            if updates.len() > count_before {
                let x = rows.map_or(Cow::Borrowed(x), |rows| {
                    Cow::Owned(self.kernels.select(x, rows))
                });
                groups.push(RowGroup { rows, x });
            }
        };
        match &*self.adapters {
            RowAdapters::Same(adapter) => add_group(*adapter, None),
            RowAdapters::Mixed { rows_of, .. } => {
                for (&adapter, rows) in rows_of {
                    add_group(adapter, Some(rows));
                }
            }
        }
        (groups, updates)
    }
}
