//! Qwen4's indexer, which picks the groups of positions that each query attends to.

use std::mem::take;
use std::ops::Range;

use furcate_core::Result;
use furcate_kernels::{Dims, Filter, IndexInput, Kernels, List, Norm, RopeAngles, Rows, Sparsity};

use super::context::{Context, MixerOutput};
use super::linear::LinearSpec;
use super::load::{Linear, Loader, Storage};
use super::state::LayerState;
use crate::config::IndexerConfig;

pub(super) struct Indexer<S: Storage> {
    query: Linear<S>,
    key: Linear<S>,
    query_norm: S::Values,
    key_norm: S::Values,
    /// A convolution that averages the keys of a group.
    group_mean: Filter<S::Values>,
    pub sparsity: Sparsity,
}

impl<K: Kernels> Indexer<K> {
    /// The output has the chosen groups of each of `query_rows`. It has no rows while the sequences
    /// are so short that every query sees everything. The indexer takes its part out of `past`.
    pub fn forward(
        &self,
        context: &Context<K>,
        pool: &K::StatePool,
        x: &Rows<K>,
        query_rows: &[usize],
        past: &mut [LayerState<K>],
    ) -> MixerOutput<K> {
        let kernels = context.kernels;
        let layout = context.layout;
        let sparsity = self.sparsity;
        let past_windows: List<_> = past
            .iter_mut()
            .map(|state| take(&mut state.conv_window))
            .collect();
        let past_groups: List<_> = past
            .iter_mut()
            .map(|state| take(&mut state.group_keys))
            .collect();

        let keys = self.key.forward(&context.projector, x);
        let means = kernels.convolve(pool, &keys, &self.group_mean, layout, &past_windows);
        let windows = kernels.last_rows(
            pool,
            &keys,
            self.group_mean.history_len(),
            layout,
            &past_windows,
        );
        let group_keys = norm_and_rotate(
            context,
            means,
            &self.key_norm,
            context.group_angles(sparsity.group),
        );

        let must_choose = query_rows
            .iter()
            .any(|&row| sparsity.dropped(layout.position(row)) > 0);
        let queries = must_choose.then(|| {
            let angles = RopeAngles {
                cos: context.select(context.angles.cos.clone(), query_rows),
                sin: context.select(context.angles.sin.clone(), query_rows),
            };
            let queries = self.query.forward(
                &context.projector_of(query_rows),
                &context.select(x.clone(), query_rows),
            );
            norm_and_rotate(context, queries, &self.query_norm, &angles)
        });
        let input = IndexInput {
            queries,
            query_rows,
            keys: group_keys,
            sparsity,
        };
        let (chosen, groups) = kernels.choose_groups(pool, input, layout, past_groups);

        let kept = windows
            .into_iter()
            .zip(groups)
            .map(|(conv_window, group_keys)| LayerState {
                conv_window,
                group_keys,
                ..LayerState::default()
            });
        MixerOutput {
            rows: chosen,
            kept: kept.collect(),
        }
    }
}

fn norm_and_rotate<K: Kernels>(
    context: &Context<K>,
    x: Rows<K>,
    weight: &Rows<K>,
    angles: &RopeAngles<Rows<K>>,
) -> Rows<K> {
    let [_, head_size] = weight.dims();
    let norm = Norm {
        weight,
        epsilon: context.config.epsilon,
    };
    context.kernels.rope(x, Some(norm), head_size, angles)
}

impl<S: Storage> Indexer<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, config: &IndexerConfig) -> Result<Self> {
        let hidden_size = loader.config().hidden_size;
        let query_width = config.query_heads * config.head_size;
        let fused_width = query_width + config.head_size;
        // A GGUF has two projections, and transformers one with the queries' rows first.
        let is_split = loader.reader.has(&format!("{name}.q_proj.weight"));
        let mut linear = |part: &str, mut fused_rows: Range<usize>| {
            if is_split {
                return loader.linear(&LinearSpec::new(name, part, fused_rows.len(), hidden_size));
            }
            let fused = LinearSpec::new(name, "index_qk_proj", fused_width, hidden_size);
            loader.linear_rows(&fused, &mut fused_rows)
        };
        let group = config.sparsity.group;
        let mean_taps = vec![1.0 / group as f32; group * config.head_size];
        Ok(Self {
            query: linear("q_proj", 0..query_width)?,
            key: linear("k_proj", query_width..fused_width)?,
            query_norm: loader.norm(&format!("{name}.q_layernorm"), config.head_size)?,
            key_norm: loader.norm(&format!("{name}.k_layernorm"), config.head_size)?,
            group_mean: Filter {
                taps: loader.store_values(mean_taps, group),
                dilation: 1,
                silu: false,
            },
            sparsity: config.sparsity,
        })
    }
}
