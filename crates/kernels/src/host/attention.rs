//! Attention as separate steps: norms and RoPE, attending, and appending to the KV cache.

use crate::inputs::{AttentionInput, HeadShape, Norm, RopeAngles};
use crate::layout::{List, RowLayout};
use crate::ops::{Kernels, Rows};
use crate::sparsity::Sparse;

/// The queries of a pass, after their norm and RoPE.
pub(crate) struct QueryInput<'a, V> {
    pub queries: &'a V,
    /// The row of each query, ascending.
    pub rows: &'a [usize],
}

/// The keys (after their norm and RoPE) and the values of every row of a pass.
pub(crate) struct KvInput<'a, V> {
    pub keys: &'a V,
    pub values: &'a V,
    pub heads: HeadShape,
    /// What each query sees, if that is not its whole sequence.
    pub sparse: Option<&'a Sparse<'a, V>>,
}

/// The steps of [`Kernels::attention`] that differ between devices.
pub(crate) trait AttentionSteps: Kernels {
    /// The output for each query, which sees the `past` and this pass's keys and values.
    fn attend(
        &self,
        queries: &QueryInput<Rows<Self>>,
        kv: &KvInput<Rows<Self>>,
        layout: &RowLayout,
        past: &[Self::KvCache],
    ) -> Rows<Self>;

    /// The KV cache of each kept span.
    fn append_kv(
        &self,
        kv: &KvInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<Self::KvCache>,
    ) -> List<Self::KvCache>;

    /// Both steps. A device overrides this if it has a faster way than one after the other.
    fn attend_and_append(
        &self,
        queries: &QueryInput<Rows<Self>>,
        kv: &KvInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<Self::KvCache>,
    ) -> (Rows<Self>, List<Self::KvCache>) {
        let output = self.attend(queries, kv, layout, &past);
        (output, self.append_kv(kv, layout, past))
    }
}

/// [`Kernels::attention`], in terms of its steps.
pub(crate) fn attention<K: AttentionSteps>(
    kernels: &K,
    input: AttentionInput<Rows<K>>,
    layout: &RowLayout,
    past: List<K::KvCache>,
) -> (Option<Rows<K>>, List<K::KvCache>) {
    let head_size = input.heads.head_size;
    let key_norm = input.norms.map(|norms| Norm {
        weight: norms.key,
        epsilon: norms.epsilon,
    });
    let keys = norm_and_rope(kernels, input.keys, key_norm, head_size, input.angles);
    let kv = KvInput {
        keys: &keys,
        values: &input.values,
        heads: input.heads,
        sparse: input.sparse.as_ref(),
    };
    let Some(queries) = input.queries else {
        return (None, kernels.append_kv(&kv, layout, past));
    };

    let query_norm = input.norms.map(|norms| Norm {
        weight: norms.query,
        epsilon: norms.epsilon,
    });
    let query_angles = input.angles.map(|angles| {
        if input.query_rows.len() == layout.rows() {
            angles.clone()
        } else {
            RopeAngles {
                cos: kernels.select(&angles.cos, input.query_rows),
                sin: kernels.select(&angles.sin, input.query_rows),
            }
        }
    });
    let queries = norm_and_rope(
        kernels,
        queries,
        query_norm,
        head_size,
        query_angles.as_ref(),
    );
    let queries = QueryInput {
        queries: &queries,
        rows: input.query_rows,
    };
    let (output, caches) = kernels.attend_and_append(&queries, &kv, layout, past);
    (Some(output), caches)
}

fn norm_and_rope<K: Kernels>(
    kernels: &K,
    x: Rows<K>,
    norm: Option<Norm<Rows<K>>>,
    head_size: usize,
    angles: Option<&RopeAngles<Rows<K>>>,
) -> Rows<K> {
    match (angles, norm) {
        (Some(angles), _) => kernels.rope(x, norm, head_size, angles),
        (None, Some(norm)) => kernels.rms_norm(x, norm.weight, norm.epsilon),
        (None, None) => x,
    }
}
