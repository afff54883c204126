use std::sync::Arc;

use furcate_checkpoint::settings::unsupported;
use furcate_core::{ErrorDetail, Result};
use furcate_kernels::{Activation, DeltaRule, Filter, Kernels, List, Rows};

use super::context::{Context, Forwarded};
use super::linear::{Linear, project_each};
use super::loader::Loader;
use super::state::Memory;
use super::storage::Storage;
use crate::config::DeltaNetConfig;

pub(super) struct DeltaNet<S: Storage> {
    query_key_value: Linear<S>,
    output_gate: Linear<S>,
    activation: Activation,
    decay: Linear<S>,
    write: Linear<S>,
    filter: Filter<S::Values>,
    rule: DeltaRule<S::Values>,
    pub pool: Arc<S::Pool>,
    norm: S::Values,
    output: Linear<S>,
}

impl<S: Storage> DeltaNet<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, net: &DeltaNetConfig) -> Result<Self> {
        let &DeltaNetConfig {
            key_heads,
            key_size,
            value_heads,
            value_size,
            taps,
            output_gate,
        } = net;
        let (hidden, channels) = (loader.config().hidden, net.channels());
        let (is_gguf, tiled) = (loader.is_gguf(name), loader.config().tiled_value_heads);
        if tiled && key_heads != value_heads && loader.adapts(name) {
            let error = unsupported(
                "an adapter on a GGUF's DeltaNet layers, whose heads are reordered,",
                "use the safetensors checkpoint, and quantize it while it loads",
            );
            return Err(error.with_detail(ErrorDetail::Settings(&["quantize"])));
        }
        let mut values = |part, shape: &[usize]| loader.values(&format!("{name}.{part}"), shape);
        let rates = values("A_log", &[value_heads])?
            .into_iter()
            .map(|stored| if is_gguf { -stored } else { libm::expf(stored) });
        let decay = rates.chain(values("dt_bias", &[value_heads])?).collect();
        // Unlike the family's other norms, this one adds nothing to its weight.
        let norm = values("norm.weight", &[value_size])?;
        let norm = loader.store(norm, 1);
        let filter = loader.filter(&format!("{name}.conv1d"), [channels, taps], 1)?;
        let rule = DeltaRule {
            key_heads,
            key_size,
            value_heads,
            value_size,
            tiled,
            decay: loader.store(decay, 2),
        };
        let (keys, values) = (key_heads * key_size, net.value_width());
        let [query_key_value, gates] = inputs(
            loader,
            (name, key_heads),
            (
                "in_proj_qkvz",
                [
                    ("in_proj_qkv", &[keys, keys, values]),
                    ("in_proj_z", &[values]),
                ],
            ),
        )?;
        let [write, decay] = inputs(
            loader,
            (name, key_heads),
            (
                "in_proj_ba",
                [("in_proj_b", &[value_heads]), ("in_proj_a", &[value_heads])],
            ),
        )?;
        Ok(Self {
            query_key_value,
            output_gate: gates,
            activation: output_gate,
            decay,
            write,
            output: loader.linear(&format!("{name}.out_proj"), [hidden, values], false)?,
            rule,
            pool: Default::default(),
            filter,
            norm,
        })
    }
}

/// Two projections, each with the outputs of its parts. Qwen3-Next fuses the two, and its rows go
/// key head by key head, each with its share of every part.
fn inputs<S: Storage>(
    loader: &mut Loader<S>,
    (name, key_heads): (&str, usize),
    (fused, projections): (&str, [(&str, &[usize]); 2]),
) -> Result<[Linear<S>; 2]> {
    let (fused, hidden) = (format!("{name}.{fused}"), loader.config().hidden);
    let outputs: usize = projections.iter().flat_map(|(_, parts)| *parts).sum();
    let mut start = 0;
    let [first, second] = projections.map(|(module, parts)| {
        if !loader.has(&format!("{fused}.weight")) {
            return loader.linear(
                &format!("{name}.{module}"),
                [parts.iter().sum(), hidden],
                false,
            );
        }
        let mut rows = Vec::new();
        for share in parts.iter().map(|part| part / key_heads) {
            let firsts = (start..outputs).step_by(outputs / key_heads);
            rows.extend(firsts.flat_map(|first| first..first + share));
            start += share;
        }
        loader.linear_rows(&fused, [outputs, hidden], false, rows)
    });
    Ok([first?, second?])
}

impl<K: Kernels> DeltaNet<K> {
    pub fn forward(
        &self,
        context: &Context<K>,
        x: &Rows<K>,
        rows: &[usize],
        past: List<Memory<K>>,
    ) -> Forwarded<K> {
        let Context {
            kernels, layout, ..
        } = *context;
        let past = past
            .into_iter()
            .map(|memory| (memory.window, memory.recurrent));
        let (windows, states): (List<_>, List<_>) = past.unzip();
        let inputs = [
            &self.query_key_value,
            &self.output_gate,
            &self.decay,
            &self.write,
        ];
        let [unmixed, gates, decay, write] = project_each(kernels, x, inputs);
        let pool = &self.pool;
        let mixed = kernels.convolve(pool, &unmixed, &self.filter, layout, &windows);
        let windows = kernels.last_rows(pool, &unmixed, self.filter.reach(), layout, &windows);
        drop(unmixed);
        let (mixed, states) =
            kernels.delta_rule(pool, mixed, [&decay, &write], &self.rule, layout, &states);
        let output = (!rows.is_empty()).then(|| {
            let mixed = context.norm(context.only(mixed, rows), &self.norm);
            self.output.apply(
                kernels,
                &kernels.gate(self.activation, context.only(gates, rows), mixed),
            )
        });
        let kept = windows.into_iter().zip(states);
        let kept = kept.map(|(window, recurrent)| Memory {
            window,
            recurrent,
            ..Memory::default()
        });
        (output, kept.collect())
    }
}
