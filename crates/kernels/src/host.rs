//! The operations that [`Cpu`](crate::Cpu) and [`Plain`](crate::Plain) do alike, with the host in
//! control: it needs no pools, and routes and reads as it goes.

use std::ops::Range;
use std::sync::Arc;

use crate::{AttentionInput, HeadShape, Kernels, List, RowLayout, Rows, Sparse};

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
        self.0[expert]
            .as_ref()
            .expect("an expert that has rows is in the stack")
    }
}

/// Fills part of an `impl Kernels`.
macro_rules! host_operations {
    () => {
        type Stack = crate::host::Stack<Self::Weights>;
        type Routes = crate::host::Routes;
        type Pool = ();
        type Answers = furcate_core::Result<Vec<furcate_core::Reading>>;

        fn pack_stack(&self, matrices: &[&dyn MatrixSource]) -> io::Result<Self::Stack> {
            let packed = matrices
                .iter()
                .map(|matrix| Ok(Some(self.pack(*matrix, None)?.into())));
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

        fn save(&self, (): &(), x: &Rows<Self>, rows: &[usize]) -> List<Self::Saved> {
            rows.iter()
                .map(|&row| self.select(x, &[row]).into())
                .collect()
        }

        fn attention(
            &self,
            (): &(),
            input: crate::AttentionInput<Rows<Self>>,
            layout: &RowLayout,
            past: List<Self::KeyValues>,
        ) -> (Option<Rows<Self>>, List<Self::KeyValues>) {
            crate::host::attention(self, input, layout, past)
        }

        fn spread(&self, routes: &Self::Routes, x: &Rows<Self>) -> Rows<Self> {
            self.select(
                x,
                &routes
                    .choices
                    .iter()
                    .map(|&(row, _)| row)
                    .collect::<Vec<_>>(),
            )
        }

        fn finish(&self, answers: Vec<Self::Answers>) -> Self::Answers {
            answers
                .into_iter()
                .try_fold(Vec::new(), |mut all, readings| {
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
        past: List<Self::KeyValues>,
    ) -> List<Self::KeyValues>;

    /// Both, for a back end that has a faster way than one after the other.
    fn attend_and_append(
        &self,
        queries: (&Rows<Self>, &[usize]),
        keys_values: [&Rows<Self>; 2],
        heads: Heads<Self>,
        layout: &RowLayout,
        past: List<Self::KeyValues>,
    ) -> (Rows<Self>, List<Self::KeyValues>) {
        let output = self.attend(queries, keys_values, heads, layout, &past);
        (output, self.append_kv(keys_values, heads, layout, past))
    }
}

pub(crate) fn attention<K: AttentionSteps>(
    kernels: &K,
    input: AttentionInput<Rows<K>>,
    layout: &RowLayout,
    past: List<K::KeyValues>,
) -> (Option<Rows<K>>, List<K::KeyValues>) {
    let AttentionInput {
        queries,
        rows,
        keys,
        values,
        norms,
        epsilon,
        angles,
        heads,
        sparse,
    } = input;
    let [query_norm, key_norm] = [0, 1].map(|which| norms.map(|norms| (norms[which], epsilon)));
    let prepare =
        |x, norm: Option<(&Rows<K>, f32)>, angles: Option<&[Rows<K>; 2]>| match (angles, norm) {
            (Some(angles), _) => kernels.rope(x, norm, heads.size, angles),
            (None, Some((weight, epsilon))) => kernels.rms_norm(x, weight, epsilon),
            (None, None) => x,
        };
    let keys = prepare(keys, key_norm, angles);
    let heads = (heads, sparse.as_ref());
    let Some(queries) = queries else {
        return (
            None,
            kernels.append_kv([&keys, &values], heads, layout, past),
        );
    };
    let of_queries = |all: &Rows<K>| match rows.len() == layout.rows() {
        true => all.clone(),
        false => kernels.select(all, rows),
    };
    let query_angles = angles.map(|all| all.each_ref().map(of_queries));
    let queries = prepare(queries, query_norm, query_angles.as_ref());
    let (output, kept) =
        kernels.attend_and_append((&queries, rows), [&keys, &values], heads, layout, past);
    (Some(output), kept)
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
    let probability = |expert: usize| libm::expf(logits[expert] - total);
    let sum: f32 = if renormalise {
        best.iter().map(|&e| probability(e)).sum()
    } else {
        1.0
    };
    best.into_iter()
        .map(|expert| (expert, probability(expert) / sum))
        .collect()
}

impl Routes {
    /// From what [`choose_experts`] gave for each row.
    pub(crate) fn new(by_row: &[Vec<(usize, f32)>]) -> Self {
        let mut all = Vec::new();
        for (row, chosen) in by_row.iter().enumerate() {
            all.extend(
                chosen
                    .iter()
                    .map(|&(expert, weight)| (expert, (row, weight))),
            );
        }
        all.sort_by_key(|&(expert, _)| expert);
        let mut routes = Self {
            rows: by_row.len(),
            experts: Vec::new(),
            choices: Vec::new(),
        };
        for own in all.chunk_by(|a, b| a.0 == b.0) {
            routes.experts.push((
                own[0].0,
                routes.choices.len()..routes.choices.len() + own.len(),
            ));
            routes.choices.extend(own.iter().map(|&(_, choice)| choice));
        }
        routes
    }
}
