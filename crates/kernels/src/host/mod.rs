//! What the CPU and the plain reference do alike, because the host controls both: they need no pools
//! for states, and they route and read as they go.

mod attention;
mod experts;

pub(crate) use self::attention::{AttentionSteps, KvInput, QueryInput, attention};
pub(crate) use self::experts::{ExpertWeights, Routes, choose_experts};

/// Fills in the types and methods of `impl Kernels` that are the same on every such device.
macro_rules! host_operations {
    () => {
        type ExpertWeights = crate::host::ExpertWeights<Self::Weights>;
        type Routes = crate::host::Routes;
        type StatePool = ();
        type PendingReads = Vec<furcate_forest::Result<furcate_forest::Reading>>;

        fn pack_experts(&self, matrices: &[&dyn MatrixSource]) -> io::Result<Self::ExpertWeights> {
            let mut experts = Vec::with_capacity(matrices.len());
            for (expert, &matrix) in matrices.iter().enumerate() {
                experts.push((expert, std::sync::Arc::new(self.pack(matrix, None)?)));
            }
            Ok(self.collect_experts(&experts))
        }

        fn collect_experts(
            &self,
            experts: &[(usize, std::sync::Arc<Self::Weights>)],
        ) -> Self::ExpertWeights {
            crate::host::ExpertWeights::new(experts)
        }

        fn routed_experts(&self, routes: &Self::Routes) -> Vec<usize> {
            routes.batches.iter().map(|batch| batch.expert).collect()
        }

        fn dispatch(&self, routes: &Self::Routes, x: &Rows<Self>) -> Rows<Self> {
            let rows: Vec<usize> = routes.choices.iter().map(|choice| choice.row).collect();
            self.select(x, &rows)
        }

        fn cache_rows(&self, _pool: &(), x: &Rows<Self>, rows: &[usize]) -> List<Self::CachedRow> {
            let copy_of = |&row: &usize| self.select(x, &[row]).into();
            rows.iter().map(copy_of).collect()
        }

        fn attention(
            &self,
            _pool: &(),
            input: crate::AttentionInput<Rows<Self>>,
            layout: &RowLayout,
            past: List<Self::KvCache>,
        ) -> (Option<Rows<Self>>, List<Self::KvCache>) {
            crate::host::attention(self, input, layout, past)
        }

        fn finish_reads(&self, pending: Vec<Self::PendingReads>) -> Self::PendingReads {
            pending.into_iter().flatten().collect()
        }
    };
}
pub(crate) use host_operations;
