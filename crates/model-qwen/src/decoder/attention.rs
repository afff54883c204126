use furcate_core::Result;
use furcate_kernels::{Activation, Kernels, Rows};

use super::context::{Context, Forwarded};
use super::linear::{Linear, project};
use super::loader::Loader;
use super::state::Memory;
use super::storage::Storage;

pub(super) struct Attention<S: Storage> {
    query: Linear<S>,
    key: Linear<S>,
    value: Linear<S>,
    output: Linear<S>,
    query_norm: Option<S::Values>,
    key_norm: Option<S::Values>,
    /// Gates each head's output.
    gate: Option<Linear<S>>,
    pool: S::Pool,
}

impl<S: Storage> Attention<S> {
    pub fn load(loader: &mut Loader<S>, name: &str) -> Result<Self> {
        let config = loader.config();
        let (heads, hidden, bias) = (config.heads, config.hidden, config.query_key_value_bias);
        let (queries, keys) = (heads.query * heads.size, heads.key_value * heads.size);
        let gated = config.gated_attention;
        let normed = config.query_key_norm;
        let mut norm =
            |part| normed.then(|| loader.norm(&format!("{name}.{part}"), heads.size)).transpose();
        let (query_norm, key_norm) = (norm("q_norm")?, norm("k_norm")?);
        // A gated model stores each head's query and then its gate.
        let shape = [if gated { 2 * queries } else { queries }, hidden];
        let mut half = |half: usize| {
            loader.linear_rows(&format!("{name}.q_proj"), shape, bias, |row| {
                !gated || row / heads.size % 2 == half
            })
        };
        let (query, gate) = (half(0)?, gated.then(|| half(1)).transpose()?);
        let mut linear = |part, shape, bias| loader.linear(&format!("{name}.{part}"), shape, bias);
        Ok(Self {
            query,
            key: linear("k_proj", [keys, hidden], bias)?,
            value: linear("v_proj", [keys, hidden], bias)?,
            output: linear("o_proj", [hidden, queries], config.attention_output_bias)?,
            query_norm,
            key_norm,
            gate,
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
        past: Vec<Memory<K>>,
    ) -> Forwarded<K> {
        let &Context { kernels, layout, config, ref angles } = context;
        let (pool, heads) = (&self.pool, config.heads);
        let rotate = |x, norm: &Option<Rows<K>>, angles: &[Rows<K>; 2]| {
            kernels.rope(
                x,
                norm.as_ref().map(|weight| (weight, config.epsilon)),
                heads.size,
                angles,
            )
        };
        let (remembered, asking) =
            ([&self.key, &self.value], [&self.query].into_iter().chain(&self.gate));
        let mut projected = if rows.len() == layout.rows() {
            project(kernels, x, remembered.into_iter().chain(asking))
        } else {
            let asked =
                (!rows.is_empty()).then(|| project(kernels, &kernels.select(x, rows), asking));
            [project(kernels, x, remembered), asked.unwrap_or_default()].concat()
        };
        let (keys, values) =
            (rotate(projected.remove(0), &self.key_norm, angles), projected.remove(0));
        let past: Vec<_> = past.into_iter().map(|memory| memory.keys_values).collect();

        let output = (!rows.is_empty()).then(|| {
            let angles = angles.clone().map(|all| context.only(all, rows));
            let queries = rotate(projected.remove(0), &self.query_norm, &angles);
            let mut mixed =
                kernels.attention(pool, (&queries, rows), [&keys, &values], heads, layout, &past);
            if let Some(gates) = projected.pop() {
                mixed = kernels.gate(Activation::Sigmoid, gates, mixed);
            }
            self.output.apply(kernels, &mixed)
        });
        let kept = kernels.append_kv(pool, [&keys, &values], heads, layout, past).into_iter();
        (output, kept.map(|keys_values| Memory { keys_values, ..Memory::default() }).collect())
    }
}
