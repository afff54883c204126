use std::sync::Arc;

use furcate_core::Result;
use furcate_kernels::{Activation, DeltaRule, Kernels, Rows};

use super::layer::{Context, Forwarded};
use super::linear::{Linear, project};
use super::loader::{Loader, Storage};
use super::state::Memory;
use crate::config::DeltaNetConfig;

pub(super) struct DeltaNet<S: Storage> {
    query_key_value: Linear<S>,
    output_gate: Linear<S>,
    decay: Linear<S>,
    write: Linear<S>,
    taps: S::Values,
    rule: DeltaRule,
    norm: S::Values,
    output: Linear<S>,
}

impl<S: Storage> DeltaNet<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, net: &DeltaNetConfig) -> Result<Self> {
        let &DeltaNetConfig { key_heads, key_size, value_heads, value_size, taps } = net;
        let (hidden, channels) = (loader.config().hidden, net.channels());
        let mut values = |part, shape: &[usize]| loader.values(&format!("{name}.{part}"), shape);
        let decay_rate = values("A_log", &[value_heads])?.into_iter().map(f32::exp).collect();
        let step_bias = values("dt_bias", &[value_heads])?;
        // Unlike the family's other norms, this one adds nothing to its weight.
        let norm = values("norm.weight", &[value_size])?;
        let by_channel = values("conv1d.weight", &[channels, 1, taps])?;
        let by_tap = (0..taps).flat_map(|tap| by_channel[tap..].iter().step_by(taps).copied());
        let (taps, norm) = (loader.store(by_tap.collect(), taps), loader.store(norm, 1));
        let mut linear = |part, shape| loader.linear(&format!("{name}.{part}"), shape, false);
        Ok(Self {
            query_key_value: linear("in_proj_qkv", [channels, hidden])?,
            output_gate: linear("in_proj_z", [net.value_width(), hidden])?,
            decay: linear("in_proj_a", [value_heads, hidden])?,
            write: linear("in_proj_b", [value_heads, hidden])?,
            output: linear("out_proj", [hidden, net.value_width()])?,
            rule: DeltaRule { key_heads, key_size, value_heads, value_size, decay_rate, step_bias },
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
        let past =
            past.into_iter().map(|memory| (memory.window.as_deref().cloned(), memory.recurrent));
        let (windows, states): (Vec<_>, Vec<_>) = past.unzip();
        let inputs = [&self.query_key_value, &self.output_gate, &self.decay, &self.write];
        let [mixed, gates, decay, write] = project(kernels, x, inputs);
        let (mixed, windows) = kernels.convolve(mixed, &self.taps, layout, &windows);
        let (mixed, states) =
            kernels.delta_rule(mixed, [&decay, &write], &self.rule, layout, &states);

        let output = (!rows.is_empty()).then(|| {
            let mixed = context.norm(context.only(mixed, rows), &self.norm);
            self.output
                .apply(kernels, &kernels.gate(Activation::Silu, context.only(gates, rows), mixed))
        });
        let kept = windows.into_iter().zip(states);
        let kept = kept.map(|(window, recurrent)| Memory {
            window: Some(Arc::new(window)),
            recurrent,
            ..Memory::default()
        });
        (output, kept.collect())
    }
}
