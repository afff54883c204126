use furcate_core::Result;
use furcate_kernels::{Activation, Kernels, Rows};

use super::layer::{Context, Forwarded};
use super::linear::{Linear, project};
use super::loader::{Loader, Storage};
use super::state::Memory;
use crate::config::Family;

pub(super) struct Attention<S: Storage> {
    query: Linear<S>,
    key: Linear<S>,
    value: Linear<S>,
    output: Linear<S>,
    query_norm: Option<S::Values>,
    key_norm: Option<S::Values>,
    /// Whether each head's query is followed by a gate for its output.
    gated: bool,
}

impl<S: Storage> Attention<S> {
    pub fn load(loader: &mut Loader<S>, name: &str) -> Result<Self> {
        let config = loader.config();
        let (heads, hidden, bias) = (config.heads, config.hidden, config.query_key_value_bias);
        let (queries, keys) = (heads.query * heads.size, heads.key_value * heads.size);
        let gated = config.family == Family::Hybrid;
        let normed = matches!(config.family, Family::Qwen3 | Family::Hybrid);
        let mut norm =
            |part| normed.then(|| loader.norm(&format!("{name}.{part}"), heads.size)).transpose();
        let (query_norm, key_norm) = (norm("q_norm")?, norm("k_norm")?);
        let mut linear = |part, shape, bias| loader.linear(&format!("{name}.{part}"), shape, bias);
        Ok(Self {
            query: linear("q_proj", [if gated { 2 * queries } else { queries }, hidden], bias)?,
            key: linear("k_proj", [keys, hidden], bias)?,
            value: linear("v_proj", [keys, hidden], bias)?,
            output: linear("o_proj", [hidden, queries], config.attention_output_bias)?,
            query_norm,
            key_norm,
            gated,
        })
    }
}

impl<K: Kernels> Attention<K> {
    pub fn forward(
        &self,
        context: &Context<K>,
        x: &Rows<K>,
        rows: &[usize],
        past: Vec<Memory<K>>,
    ) -> Forwarded<K> {
        let Context { kernels, layout, config, angles } = context;
        let turn = |x, norm: &Option<Rows<K>>, [cos, sin]: &[Rows<K>; 2]| {
            let x = if let Some(weight) = norm { context.norm(x, weight) } else { x };
            kernels.rope(x, config.heads.size, cos, sin)
        };
        let (queries, [keys, values]) = if rows.len() == layout.rows() {
            let [queries, keys, values] =
                project(*kernels, x, [&self.query, &self.key, &self.value]);
            (Some(queries), [keys, values])
        } else {
            let queries =
                (!rows.is_empty()).then(|| self.query.apply(kernels, &kernels.select(x, rows)));
            (queries, project(*kernels, x, [&self.key, &self.value]))
        };
        let keys = turn(keys, &self.key_norm, angles);
        let past: Vec<_> = past.into_iter().map(|memory| memory.keys_values).collect();

        let output = queries.map(|queries| {
            let (queries, gates) = self.split_gates(queries, config.heads.size);
            let queries =
                turn(queries, &self.query_norm, &angles.clone().map(|all| context.only(all, rows)));
            let mut mixed =
                kernels.attention(&queries, rows, [&keys, &values], config.heads, layout, &past);
            if let Some(gates) = gates {
                mixed = kernels.gate(Activation::Sigmoid, gates, mixed);
            }
            self.output.apply(kernels, &mixed)
        });
        let kept = kernels.remember([&keys, &values], config.heads, layout, past);
        (
            output,
            kept.into_iter()
                .map(|keys_values| Memory { keys_values, ..Memory::default() })
                .collect(),
        )
    }

    fn split_gates(&self, x: Rows<K>, head_size: usize) -> (Rows<K>, Option<Rows<K>>) {
        if !self.gated {
            return (x, None);
        }
        let [rows, columns] = x.dims();
        let by_head = x.reshape([rows * columns / (2 * head_size), 2 * head_size]);
        let half = |start| by_head.clone().narrow(1, start, head_size).reshape([rows, columns / 2]);
        (half(0), Some(half(head_size)))
    }
}
