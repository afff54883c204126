//! Grouped-query attention, with the options of the families: biases, norms on the queries and
//! keys, a gate on the output, and an indexer.

use std::sync::Arc;

use furcate_core::Result;
use furcate_kernels::{Activation, AttentionInput, Kernels, List, QkNorms, Rows, Sparse};

use super::context::{Context, MixerOutput};
use super::indexer::Indexer;
use super::key_shift::KeyShift;
use super::linear::LinearSpec;
use super::load::{Linear, Loader, Storage};
use super::state::LayerState;
use crate::config::AttentionConfig;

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
    pub indexer: Option<Indexer<S>>,
    pub pool: Arc<S::Pool>,
}

/// Every row has a key and a value. Only the rows whose output is needed have a query and a gate.
struct Qkv<K: Kernels> {
    queries: Option<Rows<K>>,
    keys: Rows<K>,
    values: Rows<K>,
    gate: Option<Rows<K>>,
}

impl<K: Kernels> Attention<K> {
    pub fn forward(
        &self,
        context: &Context<K>,
        x: &Rows<K>,
        query_rows: &[usize],
        mut past: List<LayerState<K>>,
    ) -> MixerOutput<K> {
        let kernels = context.kernels;
        let mut chosen_groups = None;
        let mut kept = List::new();
        if let Some(indexer) = &self.indexer {
            let indexed = indexer.forward(context, &self.pool, x, query_rows, &mut past);
            chosen_groups = indexed.rows;
            kept = indexed.kept;
        }

        let mut qkv = self.project_qkv(context, x, query_rows);
        if let Some(shift) = &self.key_shift {
            qkv.keys = shift.forward(context, qkv.keys);
        }
        let norms = match (&self.query_norm, &self.key_norm) {
            (Some(query), Some(key)) => Some(QkNorms {
                query,
                key,
                epsilon: context.config.epsilon,
            }),
            _ => None,
        };
        let input = AttentionInput {
            queries: qkv.queries,
            query_rows,
            keys: qkv.keys,
            values: qkv.values,
            norms,
            angles: self.has_rope.then_some(&context.angles),
            heads: context.config.heads,
            sparse: self.indexer.as_ref().map(|indexer| Sparse {
                sparsity: indexer.sparsity,
                chosen: chosen_groups.as_ref(),
            }),
        };
        let past_caches = past.into_iter().map(|state| state.kv_cache).collect();
        let (attended, kept_caches) =
            kernels.attention(&self.pool, input, context.layout, past_caches);

        let rows = attended.map(|mut attended| {
            if let Some(gate) = qkv.gate {
                attended = kernels.gate(Activation::Sigmoid, gate, attended);
            }
            self.output
                .forward(&context.projector_of(query_rows), &attended)
        });
        // An indexer has already made the kept states, with its own part in them.
        kept.resize_with(kept_caches.len(), LayerState::default);
        for (state, kv_cache) in kept.iter_mut().zip(kept_caches) {
            state.kv_cache = kv_cache;
        }
        MixerOutput { rows, kept }
    }

    fn project_qkv(&self, context: &Context<K>, x: &Rows<K>, query_rows: &[usize]) -> Qkv<K> {
        let kernels = context.kernels;
        if query_rows.len() == context.layout.rows() {
            // All projections have the same input, so they are one operation.
            let linears = [&self.key, &self.value, &self.query]
                .into_iter()
                .chain(&self.gate);
            let mut outputs = context.projector.project(x, linears).into_iter();
            return Qkv {
                keys: outputs.next().expect("the keys were projected"),
                values: outputs.next().expect("the values were projected"),
                queries: outputs.next(),
                gate: outputs.next(),
            };
        }
        let mut queries = None;
        let mut gate = None;
        if !query_rows.is_empty() {
            let linears = [&self.query].into_iter().chain(&self.gate);
            let projector = context.projector_of(query_rows);
            let mut outputs = projector
                .project(&kernels.select(x, query_rows), linears)
                .into_iter();
            queries = outputs.next();
            gate = outputs.next();
        }
        let [keys, values] = context.projector.project_array(x, [&self.key, &self.value]);
        Qkv {
            queries,
            keys,
            values,
            gate,
        }
    }
}

impl<S: Storage> Attention<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, attention: &AttentionConfig) -> Result<Self> {
        let config = loader.config();
        let head_size = config.heads.head_size;
        let query_width = config.heads.query_heads * head_size;
        let kv_width = config.heads.kv_heads * head_size;
        let input_spec = |part: &str, outputs| {
            LinearSpec::new(name, part, outputs, config.hidden_size).with_bias(config.qkv_bias)
        };

        let mut query_norm = None;
        let mut key_norm = None;
        if config.qk_norm {
            query_norm = Some(loader.norm(&format!("{name}.q_norm"), head_size)?);
            key_norm = Some(loader.norm(&format!("{name}.k_norm"), head_size)?);
        }
        let (query, gate) = if config.gated_attention {
            // `q_proj` then has each head's query, followed by that head's gate.
            let spec = input_spec("q_proj", 2 * query_width);
            let is_query = |row: &usize| (row / head_size).is_multiple_of(2);
            let query = loader.linear_rows(&spec, &mut (0..spec.outputs).filter(is_query))?;
            let gate =
                loader.linear_rows(&spec, &mut (0..spec.outputs).filter(|row| !is_query(row)))?;
            (query, Some(gate))
        } else {
            (loader.linear(&input_spec("q_proj", query_width))?, None)
        };
        let indexer = match &attention.indexer {
            Some(indexer) => Some(Indexer::load(loader, &format!("{name}.indexer"), indexer)?),
            None => None,
        };
        let key_shift = if attention.has_rope {
            KeyShift::load(loader, &format!("{name}.k_proj"))?
        } else {
            None
        };
        let output_spec = LinearSpec::new(name, "o_proj", config.hidden_size, query_width)
            .with_bias(config.attention_output_bias);
        Ok(Self {
            query,
            key: loader.linear(&input_spec("k_proj", kv_width))?,
            value: loader.linear(&input_spec("v_proj", kv_width))?,
            output: loader.linear(&output_spec)?,
            query_norm,
            key_norm,
            gate,
            has_rope: attention.has_rope,
            key_shift,
            indexer,
            pool: Arc::default(),
        })
    }
}
