//! Gated DeltaNet, the recurrent token mixer of the hybrids.

use std::sync::Arc;

use furcate_checkpoint::settings::unsupported;
use furcate_core::{ErrorDetail, Result};
use furcate_kernels::{Activation, DeltaGates, DeltaRule, Filter, Kernels, List, Rows};

use super::context::{Context, MixerOutput};
use super::linear::LinearSpec;
use super::load::{Linear, Loader, Storage, TensorReader};
use super::state::LayerState;
use crate::config::DeltaNetConfig;

pub(super) struct DeltaNet<S: Storage> {
    qkv: Linear<S>,
    /// `z` in the paper.
    output_gate: Linear<S>,
    output_activation: Activation,
    /// `a` in the paper: how much of its state each head forgets.
    decay: Linear<S>,
    /// `b` in the paper: how strongly each head writes the new value.
    write: Linear<S>,
    conv: Filter<S::Values>,
    rule: DeltaRule<S::Values>,
    norm: S::Values,
    output: Linear<S>,
    pub pool: Arc<S::Pool>,
}

impl<K: Kernels> DeltaNet<K> {
    pub fn forward(
        &self,
        context: &Context<K>,
        x: &Rows<K>,
        output_rows: &[usize],
        past: List<LayerState<K>>,
    ) -> MixerOutput<K> {
        let kernels = context.kernels;
        let layout = context.layout;
        let pool = &self.pool;
        let (past_windows, past_states): (List<_>, List<_>) = past
            .into_iter()
            .map(|state| (state.conv_window, state.recurrent))
            .unzip();

        let linears = [&self.qkv, &self.output_gate, &self.decay, &self.write];
        let [qkv, output_gate, decay, write] = context.projector.project_array(x, linears);
        let convolved = kernels.convolve(pool, &qkv, &self.conv, layout, &past_windows);
        let windows = kernels.last_rows(pool, &qkv, self.conv.history_len(), layout, &past_windows);
        // These are the layer's widest rows, and the delta rule can reuse their memory.
        drop(qkv);
        let gates = DeltaGates {
            decay: &decay,
            write: &write,
        };
        let (mixed, states) =
            kernels.delta_rule(pool, convolved, gates, &self.rule, layout, &past_states);

        let rows = (!output_rows.is_empty()).then(|| {
            let normed = context.rms_norm(context.select(mixed, output_rows), &self.norm);
            let output_gate = context.select(output_gate, output_rows);
            let gated = kernels.gate(self.output_activation, output_gate, normed);
            self.output
                .forward(&context.projector_of(output_rows), &gated)
        });
        let kept = windows
            .into_iter()
            .zip(states)
            .map(|(conv_window, recurrent)| LayerState {
                conv_window,
                recurrent,
                ..LayerState::default()
            });
        MixerOutput {
            rows,
            kept: kept.collect(),
        }
    }
}

impl<S: Storage> DeltaNet<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, config: &DeltaNetConfig) -> Result<Self> {
        let hidden_size = loader.config().hidden_size;
        let tiled = loader.config().tiled_value_heads;
        if tiled && config.key_heads != config.value_heads && loader.reader.is_adapted(name) {
            let error = unsupported(
                "an adapter on a GGUF's DeltaNet layers, whose heads are reordered,",
                "use the safetensors checkpoint, and quantize it while it loads",
            );
            return Err(error.with_detail(ErrorDetail::Settings(&["quantize"])));
        }
        let decay_constants = read_decay_constants(&mut loader.reader, name, config.value_heads)?;
        // Unlike the family's other norms, this one adds nothing to its weight.
        let norm = loader
            .reader
            .values(&format!("{name}.norm.weight"), &[config.value_size])?;
        let norm = loader.store_values(norm, 1);
        let conv = loader.conv(&format!("{name}.conv1d"), config.channels(), config.taps)?;
        let rule = DeltaRule {
            key_heads: config.key_heads,
            key_size: config.key_size,
            value_heads: config.value_heads,
            value_size: config.value_size,
            tiled,
            decay: loader.store_values(decay_constants, 2),
        };

        // Qwen3-Next fuses the input projections in pairs. Later families have a module for each.
        let key_width = config.key_width();
        let value_width = config.value_width();
        let qkvz = FusedProjection {
            module: "in_proj_qkvz",
            part_widths: &[key_width, key_width, value_width, value_width],
        };
        let ba = FusedProjection {
            module: "in_proj_ba",
            part_widths: &[config.value_heads, config.value_heads],
        };
        let mut input = |module: &str, fused: &FusedProjection, parts: &[usize]| {
            let rows = fused.rows_of(parts, config.key_heads);
            if loader
                .reader
                .has(&format!("{name}.{}.weight", fused.module))
            {
                loader.linear_rows(
                    &LinearSpec::new(name, fused.module, fused.width(), hidden_size),
                    &mut rows.into_iter(),
                )
            } else {
                loader.linear(&LinearSpec::new(name, module, rows.len(), hidden_size))
            }
        };
        Ok(Self {
            qkv: input("in_proj_qkv", &qkvz, &[0, 1, 2])?,
            output_gate: input("in_proj_z", &qkvz, &[3])?,
            write: input("in_proj_b", &ba, &[0])?,
            decay: input("in_proj_a", &ba, &[1])?,
            output: loader.linear(&LinearSpec::new(name, "out_proj", hidden_size, value_width))?,
            output_activation: config.output_gate,
            conv,
            rule,
            norm,
            pool: Arc::default(),
        })
    }
}

/// Each value head's decay rate, and then each one's bias.
fn read_decay_constants(reader: &mut TensorReader, name: &str, heads: usize) -> Result<Vec<f32>> {
    let is_gguf = reader.is_gguf(name);
    let mut constants = reader.values(&format!("{name}.A_log"), &[heads])?;
    for rate in &mut constants {
        // llama.cpp's converter stores `-exp(A_log)`.
        *rate = if is_gguf { -*rate } else { libm::expf(*rate) };
    }
    constants.extend(reader.values(&format!("{name}.dt_bias"), &[heads])?);
    Ok(constants)
}

/// A matrix with several projections in it. Its rows go key head by key head, and each head has its
/// share of every part.
struct FusedProjection<'a> {
    module: &'a str,
    part_widths: &'a [usize],
}

impl FusedProjection<'_> {
    fn width(&self) -> usize {
        self.part_widths.iter().sum()
    }

    /// The rows of some parts, one whole part after another.
    fn rows_of(&self, parts: &[usize], key_heads: usize) -> Vec<usize> {
        let rows_per_head = self.width() / key_heads;
        let mut rows = Vec::new();
        for &part in parts {
            let offset = self.part_widths[..part].iter().sum::<usize>() / key_heads;
            let share = self.part_widths[part] / key_heads;
            for head in 0..key_heads {
                let first = head * rows_per_head + offset;
                rows.extend(first..first + share);
            }
        }
        rows
    }
}
