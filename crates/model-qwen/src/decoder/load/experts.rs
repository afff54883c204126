//! Finds each expert's matrices, in any of the layouts that mixtures are published in.
//!
//! | Layout | Tensors |
//! |---|---|
//! | Stacked, from MLX and GGUF | `switch_mlp.up_proj.weight` has that projection of every expert |
//! | Fused, from newer transformers | `experts.gate_up_proj` has every expert's gate and then its up |
//! | Separate | Each expert has a module, such as `experts.7.up_proj` |

use furcate_checkpoint::View;
use furcate_checkpoint::settings::unsupported;
use furcate_core::Result;
use furcate_kernels::{Matrix, WeightType};

use super::reader::{LoraFactors, TensorReader};
use crate::config::ExpertsConfig;
use crate::decoder::linear::{LinearSpec, Lora};

/// One of an expert's three projections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::decoder) enum ExpertPart {
    Gate,
    Up,
    Down,
}

/// One projection of every expert of a layer.
pub(in crate::decoder) struct ExpertsSource {
    pub views: Vec<View>,
    /// Each adapter's update, if it has one, with a matrix for every expert.
    pub loras: Vec<Option<Lora<Vec<Matrix>>>>,
}

/// Where one projection lies in a tensor that has all experts.
struct StackedTensor {
    name: String,
    /// How many outputs the tensor has for each expert.
    outputs_per_expert: usize,
    /// The projection's first output among those.
    first_output: usize,
}

impl TensorReader<'_> {
    /// One projection of every expert of the MLP `name`.
    pub fn experts(
        &mut self,
        name: &str,
        part: ExpertPart,
        config: &ExpertsConfig,
    ) -> Result<ExpertsSource> {
        let hidden_size = self.config().hidden_size;
        let ExpertsConfig { count, width, .. } = *config;
        let (module, outputs, inputs) = match part {
            ExpertPart::Gate => ("gate_proj", width, hidden_size),
            ExpertPart::Up => ("up_proj", width, hidden_size),
            ExpertPart::Down => ("down_proj", hidden_size, width),
        };
        let stacked = format!("{name}.switch_mlp.{module}.weight");
        let fused_gate_up = format!("{name}.experts.gate_up_proj");
        let fused_down = format!("{name}.experts.down_proj");
        // Qwen3-VL's fused tensors have their inputs first. At most one of the two can be square, so
        // together their shapes tell.
        let is_transposed = self.shape(&fused_gate_up) == Some(&[count, hidden_size, 2 * width])
            && self.shape(&fused_down) == Some(&[count, width, hidden_size]);

        let tensor = if self.has(&stacked) {
            StackedTensor {
                name: stacked,
                outputs_per_expert: outputs,
                first_output: 0,
            }
        } else if !self.has(&fused_gate_up) {
            let spec = |expert| {
                LinearSpec::new(&format!("{name}.experts.{expert}"), module, outputs, inputs)
            };
            return self.separate_experts(&Vec::from_iter((0..count).map(spec)));
        } else if part == ExpertPart::Down {
            StackedTensor {
                name: fused_down,
                outputs_per_expert: outputs,
                first_output: 0,
            }
        } else {
            let first_output = if part == ExpertPart::Up { outputs } else { 0 };
            StackedTensor {
                name: fused_gate_up,
                outputs_per_expert: 2 * outputs,
                first_output,
            }
        };

        let mut views = Vec::new();
        if is_transposed {
            let whole = self.view(&tensor.name, &[count, inputs, tensor.outputs_per_expert])?;
            for expert in 0..count {
                let Some(view) = whole
                    .rows(expert * inputs..(expert + 1) * inputs)
                    .transposed()
                else {
                    return Err(unsupported(
                        format_args!("{}, quantized and transposed,", tensor.name),
                        "use the 16-bit checkpoint or a GGUF",
                    ));
                };
                let view = view.rows(tensor.first_output..tensor.first_output + outputs);
                views.push(self.quantized(&tensor.name, view));
            }
        } else {
            let whole = self.matrix(&tensor.name, &[count, tensor.outputs_per_expert, inputs])?;
            for expert in 0..count {
                let first = expert * tensor.outputs_per_expert + tensor.first_output;
                views.push(whole.rows(first..first + outputs));
            }
        }
        Ok(ExpertsSource {
            views,
            loras: Vec::new(),
        })
    }

    /// Experts with a module each. Only these can have an adapter.
    fn separate_experts(&mut self, specs: &[LinearSpec]) -> Result<ExpertsSource> {
        let mut views = Vec::new();
        for spec in specs {
            views.push(self.matrix(&spec.weight_name(), &[spec.outputs, spec.inputs])?);
        }
        let mut loras = Vec::new();
        for adapter in 0..self.sources.adapters.len() {
            let updates = specs.iter().map(|spec| self.lora(adapter, spec));
            let updates = updates.collect::<Result<Vec<_>>>()?;
            let rank = updates.iter().flatten().map(|factors| factors.rank).max();
            loras.push(
                rank.map(|rank| self.pad_to_rank(specs, &updates, rank))
                    .transpose()?,
            );
        }
        Ok(ExpertsSource { views, loras })
    }

    /// Pads the updates with zeros, because all experts' matrices must have one shape.
    fn pad_to_rank(
        &self,
        specs: &[LinearSpec],
        updates: &[Option<LoraFactors>],
        rank: usize,
    ) -> Result<Lora<Vec<Matrix>>> {
        let mut padded = Lora {
            down: Vec::new(),
            up: Vec::new(),
        };
        for (spec, update) in specs.iter().zip(updates) {
            let mut down = Vec::new();
            let mut up = vec![0.0; spec.outputs * rank];
            if let Some(factors) = update {
                down = factors.down.values().map_err(|error| self.error(error))?;
                for (padded_row, row) in up.chunks_mut(rank).zip(factors.up.chunks(factors.rank)) {
                    padded_row[..factors.rank].copy_from_slice(row);
                }
            }
            down.resize(rank * spec.inputs, 0.0);
            padded
                .down
                .push(Matrix::new(&down, [rank, spec.inputs], WeightType::F32));
            padded
                .up
                .push(Matrix::new(&up, [spec.outputs, rank], WeightType::F32));
        }
        Ok(padded)
    }
}
