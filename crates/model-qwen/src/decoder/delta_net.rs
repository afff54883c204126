use std::sync::Arc;

use furcate_checkpoint::settings::unsupported;
use furcate_core::{ErrorDetail, Result};
use furcate_kernels::{Activation, DeltaRule, Kernels, Rows};

use super::context::{Context, Forwarded};
use super::linear::{Linear, project};
use super::loader::Loader;
use super::state::Memory;
use super::storage::Storage;
use crate::config::DeltaNetConfig;

pub(super) struct DeltaNet<S: Storage> {
    query_key_value: Linear<S>,
    output_gate: Linear<S>,
    decay: Linear<S>,
    write: Linear<S>,
    taps: S::Values,
    rule: DeltaRule<S::Values>,
    pub pool: Arc<S::Pool>,
    norm: S::Values,
    output: Linear<S>,
}

impl<S: Storage> DeltaNet<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, net: &DeltaNetConfig) -> Result<Self> {
        let &DeltaNetConfig { key_heads, key_size, value_heads, value_size, taps } = net;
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
            .map(|stored| if is_gguf { -stored } else { stored.exp() });
        let decay = rates.chain(values("dt_bias", &[value_heads])?).collect();
        // Unlike the family's other norms, this one adds nothing to its weight.
        let norm = values("norm.weight", &[value_size])?;
        let by_channel = values("conv1d.weight", &[channels, 1, taps])?;
        let by_tap = (0..taps).flat_map(|tap| by_channel[tap..].iter().step_by(taps).copied());
        let (taps, norm) = (loader.store(by_tap.collect(), taps), loader.store(norm, 1));
        let rule = DeltaRule {
            key_heads,
            key_size,
            value_heads,
            value_size,
            tiled,
            decay: loader.store(decay, 2),
        };
        let mut linear = |part, shape| loader.linear(&format!("{name}.{part}"), shape, false);
        Ok(Self {
            query_key_value: linear("in_proj_qkv", [channels, hidden])?,
            output_gate: linear("in_proj_z", [net.value_width(), hidden])?,
            decay: linear("in_proj_a", [value_heads, hidden])?,
            write: linear("in_proj_b", [value_heads, hidden])?,
            output: linear("out_proj", [hidden, net.value_width()])?,
            rule,
            pool: Default::default(),
            taps,
            norm,
        })
    }
}

impl<K: Kernels> DeltaNet<K> {
    pub fn forward(
        &self,
        context: &Context<K>,
        x: &Rows<K>,
        rows: &[usize],
        past: Vec<Memory<K>>,
    ) -> Forwarded<K> {
        let Context { kernels, layout, .. } = *context;
        let past = past.into_iter().map(|memory| (memory.window, memory.recurrent));
        let (windows, states): (Vec<_>, Vec<_>) = past.unzip();
        let inputs = [&self.query_key_value, &self.output_gate, &self.decay, &self.write];
        let [unmixed, gates, decay, write] =
            project(kernels, x, inputs).try_into().expect("one for each layer");
        let pool = &self.pool;
        let mixed = kernels.convolve(pool, &unmixed, &self.taps, layout, &windows);
        let windows = kernels.last_rows(pool, &unmixed, self.taps.dims()[0] - 1, layout, &windows);
        drop(unmixed);
        let (mixed, states) =
            kernels.delta_rule(pool, mixed, [&decay, &write], &self.rule, layout, &states);
        let output = (!rows.is_empty()).then(|| {
            let mixed = context.norm(context.only(mixed, rows), &self.norm);
            self.output
                .apply(kernels, &kernels.gate(Activation::Silu, context.only(gates, rows), mixed))
        });
        let kept = windows.into_iter().zip(states);
        let kept =
            kept.map(|(window, recurrent)| Memory { window, recurrent, ..Memory::default() });
        (output, kept.collect())
    }
}
