//! The operations that [`Cpu`](crate::Cpu) and [`Plain`](crate::Plain) do alike, with the host in
//! control: it needs no pools, and routes and reads as it goes.

use std::ops::Range;
use std::sync::Arc;

use burn_tensor::Tensor;
use burn_tensor::backend::Backend;

use crate::{AttentionInput, HeadShape, Held, Kernels, Pick, RowLayout, Rows, Sparse};

/// The experts that have rows, in order.
pub struct Routes {
    pub(crate) rows: usize,
    /// Each one's index, and its part of `choices`.
    pub(crate) experts: Vec<(usize, Range<usize>)>,
    /// A row and its weight.
    pub(crate) choices: Vec<(usize, f32)>,
}

/// A matrix for each expert that is in memory.
pub struct Stack<W>(pub(crate) Vec<Option<Arc<W>>>);

impl<W> Stack<W> {
    pub(crate) fn of(&self, expert: usize) -> &W {
        self.0[expert].as_ref().expect("an expert that has rows is in the stack")
    }
}

impl<B: Backend> Held for Arc<Tensor<B, 2>> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(Arc::as_ptr(self).addr(), self.shape().num_elements() * size_of::<f32>());
    }
}

/// Fills part of an `impl Kernels`.
macro_rules! host_operations {
    () => {
        type Stack = crate::host::Stack<Self::Weights>;
        type Routes = crate::host::Routes;
        type Pool = ();
        type Saved = std::sync::Arc<Rows<Self>>;
        type Answers = furcate_core::Result<Vec<furcate_core::Reading>>;

        fn pack_stack(&self, matrices: &[&dyn MatrixSource]) -> io::Result<Self::Stack> {
            let packed = matrices.iter().map(|matrix| Ok(Some(self.pack(*matrix, None)?.into())));
            packed.collect::<io::Result<_>>().map(crate::host::Stack)
        }

        fn stack_of(&self, experts: &[(usize, std::sync::Arc<Self::Weights>)]) -> Self::Stack {
            let mut stack = Vec::new();
            for (expert, matrix) in experts {
                stack.resize(*expert, None);
                stack.push(Some(matrix.clone()));
            }
            crate::host::Stack(stack)
        }

        fn routed_experts(&self, routes: &Self::Routes) -> Vec<usize> {
            routes.experts.iter().map(|(expert, _)| *expert).collect()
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

        fn attention(
            &self,
            (): &(),
            input: crate::AttentionInput<Rows<Self>>,
            layout: &RowLayout,
            past: Vec<Self::KeyValues>,
        ) -> (Option<Rows<Self>>, Vec<Self::KeyValues>) {
            crate::host::attention(self, input, layout, past)
        }

        fn spread(&self, routes: &Self::Routes, x: &Rows<Self>) -> Rows<Self> {
            self.select(x, &routes.choices.iter().map(|&(row, _)| row).collect::<Vec<_>>())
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

/// The shape of attention, and what its queries see if that is not everything.
pub(crate) type Heads<'a, K> = (HeadShape, Option<&'a Sparse<'a, Rows<K>>>);

/// The steps of [`Kernels::attention`].
pub(crate) trait AttentionSteps: Kernels {
    /// The result for the queries, which come with their rows.
    fn attend(
        &self,
        queries: (&Rows<Self>, &[usize]),
        keys_values: [&Rows<Self>; 2],
        heads: Heads<Self>,
        layout: &RowLayout,
        past: &[Self::KeyValues],
    ) -> Rows<Self>;

    fn append_kv(
        &self,
        keys_values: [&Rows<Self>; 2],
        heads: Heads<Self>,
        layout: &RowLayout,
        past: Vec<Self::KeyValues>,
    ) -> Vec<Self::KeyValues>;
}

pub(crate) fn attention<K: AttentionSteps>(
    kernels: &K,
    input: AttentionInput<Rows<K>>,
    layout: &RowLayout,
    past: Vec<K::KeyValues>,
) -> (Option<Rows<K>>, Vec<K::KeyValues>) {
    let AttentionInput { queries, rows, keys, values, norms, epsilon, angles, heads, sparse } =
        input;
    let [query_norm, key_norm] = [0, 1].map(|which| norms.map(|norms| (norms[which], epsilon)));
    let prepare =
        |x, norm: Option<(&Rows<K>, f32)>, angles: Option<&[Rows<K>; 2]>| match (angles, norm) {
            (Some(angles), _) => kernels.rope(x, norm, heads.size, angles),
            (None, Some((weight, epsilon))) => kernels.rms_norm(x, weight, epsilon),
            (None, None) => x,
        };
    let keys = prepare(keys, key_norm, angles);
    let output = queries.map(|queries| {
        let own = |all: &Rows<K>| match rows.len() == layout.rows() {
            true => all.clone(),
            false => kernels.select(all, rows),
        };
        let queries =
            prepare(queries, query_norm, angles.map(|all| all.each_ref().map(own)).as_ref());
        kernels.attend((&queries, rows), [&keys, &values], (heads, sparse.as_ref()), layout, &past)
    });
    (output, kernels.append_kv([&keys, &values], (heads, sparse.as_ref()), layout, past))
}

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

/// The `count` likeliest experts of a row, with their weights. `total` is the log of the sum of
/// the logits' exponentials.
pub(crate) fn choose_experts(
    logits: &[f32],
    total: f32,
    count: usize,
    renormalise: bool,
) -> Vec<(usize, f32)> {
    let order = |a: &usize, b: &usize| logits[*b].total_cmp(&logits[*a]).then(a.cmp(b));
    let mut best: Vec<usize> = (0..logits.len()).collect();
    if count < best.len() {
        best.select_nth_unstable_by(count, order);
        best.truncate(count);
    }
    best.sort_unstable_by(order);
    let probability = |expert: usize| (logits[expert] - total).exp();
    let sum: f32 = if renormalise { best.iter().map(|&e| probability(e)).sum() } else { 1.0 };
    best.into_iter().map(|expert| (expert, probability(expert) / sum)).collect()
}

impl Routes {
    /// From what [`choose_experts`] gave for each row.
    pub(crate) fn new(by_row: &[Vec<(usize, f32)>]) -> Self {
        let mut all = Vec::new();
        for (row, chosen) in by_row.iter().enumerate() {
            all.extend(chosen.iter().map(|&(expert, weight)| (expert, (row, weight))));
        }
        all.sort_by_key(|&(expert, _)| expert);
        let mut routes = Self { rows: by_row.len(), experts: Vec::new(), choices: Vec::new() };
        for own in all.chunk_by(|a, b| a.0 == b.0) {
            routes.experts.push((own[0].0, routes.choices.len()..routes.choices.len() + own.len()));
            routes.choices.extend(own.iter().map(|&(_, choice)| choice));
        }
        routes
    }
}
