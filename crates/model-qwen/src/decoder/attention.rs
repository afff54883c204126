use std::sync::Arc;

use furcate_core::Result;
use furcate_kernels::{Activation, AttentionInput, Kernels, List, Rows, Sparse};

use super::context::{Context, Forwarded};
use super::indexer::Indexer;
use super::key_shift::KeyShift;
use super::linear::{Linear, project};
use super::loader::Loader;
use super::state::Memory;
use super::storage::Storage;
use crate::config::IndexerConfig;

pub(super) struct Attention<S: Storage> {
    query: Linear<S>,
    key: Linear<S>,
    value: Linear<S>,
    output: Linear<S>,
    query_norm: Option<S::Values>,
    key_norm: Option<S::Values>,
    /// Gates each head's output.
    gate: Option<Linear<S>>,
    has_rope: bool,
    key_shift: Option<KeyShift<S>>,
    indexer: Option<Indexer<S>>,
    pub pool: Arc<S::Pool>,
}

impl<S: Storage> Attention<S> {
    pub fn load(
        loader: &mut Loader<S>,
        name: &str,
        has_rope: bool,
        indexer: Option<IndexerConfig>,
    ) -> Result<Self> {
        let config = loader.config();
        let (heads, hidden, bias) = (config.heads, config.hidden, config.query_key_value_bias);
        let (queries, keys) = (heads.query * heads.size, heads.key_value * heads.size);
        let gated = config.gated_attention;
        let normed = config.query_key_norm;
        let mut norm = |part| {
            normed
                .then(|| loader.norm(&format!("{name}.{part}"), heads.size))
                .transpose()
        };
        let (query_norm, key_norm) = (norm("q_norm")?, norm("k_norm")?);
        // A gated model stores each head's query and then its gate.
        let shape = [if gated { 2 * queries } else { queries }, hidden];
        let mut half = |half: usize| {
            let rows = (0..shape[0]).filter(|row| !gated || row / heads.size % 2 == half);
            loader.linear_rows(&format!("{name}.q_proj"), shape, bias, rows)
        };
        let (query, gate) = (half(0)?, gated.then(|| half(1)).transpose()?);
        let indexer = indexer
            .map(|own| Indexer::load(loader, &format!("{name}.indexer"), own))
            .transpose()?;
        let key_shift = if has_rope {
            KeyShift::load(loader, &format!("{name}.k_proj"))?
        } else {
            None
        };
        let mut linear = |part, shape, bias| loader.linear(&format!("{name}.{part}"), shape, bias);
        Ok(Self {
            query,
            key: linear("k_proj", [keys, hidden], bias)?,
            value: linear("v_proj", [keys, hidden], bias)?,
            output: linear("o_proj", [hidden, queries], config.attention_output_bias)?,
            query_norm,
            key_norm,
            gate,
            has_rope,
            key_shift,
            indexer,
            pool: Default::default(),
        })
    }
}

impl<K: Kernels> Attention<K> {
    pub fn forward(
        &self,
        context: &Context<K>,
        x: &Rows<K>,
        rows: &[usize],
        mut past: List<Memory<K>>,
    ) -> Forwarded<K> {
        let &Context {
            kernels,
            layout,
            config,
            ref angles,
            ..
        } = context;
        let choices = self
            .indexer
            .as_ref()
            .map(|own| own.choose((context, &self.pool), x, rows, &mut past));
        let (chosen, indexed) = choices.unwrap_or_default();
        let (remembered, asking) = (
            [&self.key, &self.value],
            [&self.query].into_iter().chain(&self.gate),
        );
        let mut projected = if rows.len() == layout.rows() {
            project(kernels, x, remembered.into_iter().chain(asking))
        } else {
            let asked =
                (!rows.is_empty()).then(|| project(kernels, &kernels.select(x, rows), asking));
            project(kernels, x, remembered)
                .into_iter()
                .chain(asked.into_iter().flatten())
                .collect()
        };
        let mut keys = projected.remove(0);
        if let Some(shift) = &self.key_shift {
            keys = shift.apply(context, keys);
        }
        let input = AttentionInput {
            keys,
            values: projected.remove(0),
            queries: (!rows.is_empty()).then(|| projected.remove(0)),
            rows,
            norms: self
                .query_norm
                .as_ref()
                .zip(self.key_norm.as_ref())
                .map(Into::into),
            epsilon: config.epsilon,
            angles: self.has_rope.then_some(angles),
            heads: config.heads,
            sparse: self.indexer.as_ref().map(|own| Sparse {
                sparsity: own.sparsity,
                chosen: chosen.as_ref(),
            }),
        };
        let past = past.into_iter().map(|memory| memory.keys_values).collect();
        let (mixed, kept) = kernels.attention(&self.pool, input, layout, past);
        let output = mixed.map(|mut mixed| {
            if let Some(gates) = projected.pop() {
                mixed = kernels.gate(Activation::Sigmoid, gates, mixed);
            }
            self.output.apply(kernels, &mixed)
        });
        let kept = kept.into_iter().zip(
            indexed
                .into_iter()
                .chain(std::iter::repeat_with(Memory::default)),
        );
        (
            output,
            kept.map(|(keys_values, rest)| Memory {
                keys_values,
                ..rest
            })
            .collect(),
        )
    }
}
