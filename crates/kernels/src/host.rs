//! The operations that [`Cpu`](crate::Cpu) and [`Plain`](crate::Plain) do alike, with the host in
//! control: it needs no pools, and routes and reads as it goes.

use std::ops::Range;
use std::sync::Arc;

use burn_tensor::Tensor;
use burn_tensor::backend::Backend;
use furcate_core::{Read, Reading, Result};

use crate::{Held, Kernels, Pick, Rows};

/// The experts that have rows, in order.
pub struct Routes {
    pub(crate) rows: usize,
    /// Each one's index, and its part of `choices`.
    experts: Vec<(usize, Range<usize>)>,
    /// A row and its weight.
    pub(crate) choices: Vec<(usize, f32)>,
}

/// Logits, and the log of the sum of each row's exponentials.
pub(crate) type Logits = (Vec<f32>, Vec<f32>);

impl<B: Backend> Held for Arc<Tensor<B, 2>> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(Arc::as_ptr(self).addr(), self.shape().num_elements() * size_of::<f32>());
    }
}

/// Fills an `impl Kernels` for a type with a method `read_logits`.
macro_rules! host_operations {
    () => {
        type Stack = Vec<Self::Weights>;
        type Routes = crate::host::Routes;
        type Pool = ();
        type Saved = std::sync::Arc<Rows<Self>>;
        type Answers = furcate_core::Result<Vec<furcate_core::Reading>>;

        fn pack_stack(&self, matrices: &[&dyn MatrixSource]) -> io::Result<Self::Stack> {
            matrices.iter().map(|matrix| self.pack(*matrix, None)).collect()
        }

        fn add(&self, a: Rows<Self>, b: Rows<Self>) -> Rows<Self> {
            a + b
        }

        fn dot(&self, x: &Rows<Self>, vector: &Rows<Self>) -> Rows<Self> {
            (x.clone() * vector.clone()).sum_dim(1).reshape([1, x.dims()[0]])
        }

        fn join(&self, halves: [Rows<Self>; 2]) -> Rows<Self> {
            burn_tensor::Tensor::cat(halves.into(), 1)
        }

        fn save(&self, (): &(), x: &Rows<Self>, rows: &[usize]) -> Vec<Self::Saved> {
            rows.iter().map(|&row| self.select(x, &[row]).into()).collect()
        }

        fn gather(&self, x: Option<&Rows<Self>>, picks: &[crate::Pick<Self::Saved>]) -> Rows<Self> {
            crate::host::gather(self, x, picks)
        }

        fn route(&self, logits: Rows<Self>, count: usize, renormalise: bool) -> Self::Routes {
            crate::host::route(self.read_logits(logits), count, renormalise)
        }

        fn spread(&self, routes: &Self::Routes, x: &Rows<Self>) -> Rows<Self> {
            self.select(x, &routes.choices.iter().map(|&(row, _)| row).collect::<Vec<_>>())
        }

        fn linear_routed(
            &self,
            routes: &Self::Routes,
            products: &[(&Rows<Self>, &Self::Stack)],
        ) -> Vec<Rows<Self>> {
            crate::host::linear_routed(self, routes, products)
        }

        fn answer(
            &self,
            logits: Rows<Self>,
            reads: &[(usize, &furcate_core::Read)],
        ) -> Self::Answers {
            crate::host::answer(self.read_logits(logits), reads)
        }

        fn finish(&self, answers: Vec<Self::Answers>) -> Self::Answers {
            answers.into_iter().try_fold(Vec::new(), |mut all, readings| {
                all.extend(readings?);
                Ok(all)
            })
        }
    };
}
pub(crate) use host_operations;

pub(crate) fn gather<K: Kernels>(
    kernels: &K,
    x: Option<&Rows<K>>,
    picks: &[Pick<Arc<Rows<K>>>],
) -> Rows<K> {
    let rows = picks.iter().map(|pick| match pick {
        Pick::Row(row) => kernels.select(x.expect("the pass has rows"), &[*row]),
        Pick::Saved(row) => Rows::<K>::clone(row),
    });
    Tensor::cat(rows.collect(), 0)
}

pub(crate) fn answer((logits, totals): Logits, reads: &[(usize, &Read)]) -> Result<Vec<Reading>> {
    let width = logits.len() / totals.len();
    reads
        .iter()
        .map(|&(row, read)| read.answer(&logits[row * width..][..width], totals[row]))
        .collect()
}

pub(crate) fn route((logits, totals): Logits, count: usize, renormalise: bool) -> Routes {
    let (rows, experts) = (totals.len(), logits.len() / totals.len());
    let mut by_expert = vec![Vec::new(); experts];
    for (row, (logits, total)) in logits.chunks_exact(experts).zip(totals).enumerate() {
        let mut best: Vec<usize> = (0..experts).collect();
        best.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        best.truncate(count);
        let probability = |expert: usize| (logits[expert] - total).exp();
        let sum: f32 = if renormalise { best.iter().map(|&e| probability(e)).sum() } else { 1.0 };
        best.into_iter()
            .for_each(|expert| by_expert[expert].push((row, probability(expert) / sum)));
    }
    let mut routes = Routes { rows, experts: Vec::new(), choices: Vec::new() };
    for (expert, choices) in by_expert.into_iter().enumerate().filter(|(_, own)| !own.is_empty()) {
        routes.experts.push((expert, routes.choices.len()..routes.choices.len() + choices.len()));
        routes.choices.extend(choices);
    }
    routes
}

/// All experts go into one product, so that threads share the work evenly.
pub(crate) fn linear_routed<K: Kernels>(
    kernels: &K,
    routes: &Routes,
    products: &[(&Rows<K>, &Vec<K::Weights>)],
) -> Vec<Rows<K>> {
    let runs = products.chunk_by(|a, b| std::ptr::eq(a.0, b.0)).flat_map(|run| {
        let own_rows =
            |rows: &Range<usize>| kernels.select(run[0].0, &rows.clone().collect::<Vec<_>>());
        let inputs: Vec<_> =
            routes.experts.iter().map(|(expert, rows)| (*expert, own_rows(rows))).collect();
        let products = inputs
            .iter()
            .flat_map(|(expert, x)| run.iter().map(move |(_, stack)| (x, &stack[*expert])));
        let outputs = kernels.linear(&products.collect::<Vec<_>>());
        (0..run.len()).map(move |index| {
            Tensor::cat(outputs[index..].iter().step_by(run.len()).cloned().collect(), 0)
        })
    });
    runs.collect()
}
