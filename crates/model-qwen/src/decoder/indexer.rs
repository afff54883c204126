//! Picks the groups of positions that each query attends to.

use std::mem::take;

use furcate_core::Result;
use furcate_kernels::{Dims, Filter, IndexInput, Kernels, List, Rows, Sparsity};

use super::context::Context;
use super::linear::Linear;
use super::loader::Loader;
use super::state::Memory;
use super::storage::Storage;
use crate::config::IndexerConfig;

pub(super) struct Indexer<S: Storage> {
    query: Linear<S>,
    key: Linear<S>,
    query_norm: S::Values,
    key_norm: S::Values,
    /// Averages the keys of a group.
    mean: Filter<S::Values>,
    pub sparsity: Sparsity,
}

impl<S: Storage> Indexer<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, config: IndexerConfig) -> Result<Self> {
        let (
            IndexerConfig {
                heads,
                size,
                sparsity,
            },
            hidden,
        ) = (config, loader.config().hidden);
        let (queries, is_split) = (heads * size, loader.has(&format!("{name}.q_proj.weight")));
        let mut linear = |part: &str, rows: std::ops::Range<usize>| match is_split {
            true => loader.linear(&format!("{name}.{part}"), [rows.len(), hidden], false),
            false => {
                let module = format!("{name}.index_qk_proj");
                loader.linear_rows(&module, [queries + size, hidden], false, rows)
            }
        };
        let (query, key) = (
            linear("q_proj", 0..queries)?,
            linear("k_proj", queries..queries + size)?,
        );
        let taps = vec![1.0 / sparsity.group as f32; sparsity.group * size];
        Ok(Self {
            query,
            key,
            query_norm: loader.norm(&format!("{name}.q_layernorm"), size)?,
            key_norm: loader.norm(&format!("{name}.k_layernorm"), size)?,
            mean: Filter {
                taps: loader.store(taps, sparsity.group),
                dilation: 1,
                silu: false,
            },
            sparsity,
        })
    }
}

impl<K: Kernels> Indexer<K> {
    /// The groups of each of `rows`, unless all see everything, and its part of each kept memory.
    pub fn choose(
        &self,
        (context, pool): (&Context<K>, &K::Pool),
        x: &Rows<K>,
        rows: &[usize],
        past: &mut [Memory<K>],
    ) -> (Option<Rows<K>>, List<Memory<K>>) {
        let (
            &Context {
                kernels,
                layout,
                config,
                ..
            },
            sparsity,
        ) = (context, self.sparsity);
        let past = past
            .iter_mut()
            .map(|own| (take(&mut own.window), take(&mut own.group_keys)));
        let (windows, groups): (List<_>, List<_>) = past.unzip();
        let turn = |x, norm: &Rows<K>, angles| {
            kernels.rope(x, Some((norm, config.epsilon)), norm.dims()[1], angles)
        };

        let keys = self.key.apply(kernels, x);
        let means = kernels.convolve(pool, &keys, &self.mean, layout, &windows);
        let windows = kernels.last_rows(pool, &keys, self.mean.reach(), layout, &windows);
        let keys = turn(means, &self.key_norm, context.group_angles(sparsity.group));

        let drops = rows
            .iter()
            .any(|&row| sparsity.dropped(layout.position(row)) > 0);
        let angles = drops.then(|| context.angles.clone().map(|all| context.only(all, rows)));
        let queries = angles.as_ref().map(|angles| {
            turn(
                self.query.apply(kernels, &context.only(x.clone(), rows)),
                &self.query_norm,
                angles,
            )
        });
        let input = IndexInput {
            queries,
            rows,
            keys,
            sparsity,
        };
        let (chosen, groups) = kernels.choose_groups(pool, input, layout, groups);
        let kept = windows.into_iter().zip(groups);
        (
            chosen,
            kept.map(|(window, group_keys)| Memory {
                window,
                group_keys,
                ..Memory::default()
            })
            .collect(),
        )
    }
}
