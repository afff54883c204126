//! The weights of a head that is being fitted, on the host: their shapes, their first values, and
//! their file.

use std::collections::HashMap;
use std::path::Path;

use furcate_checkpoint::Tensors;
use furcate_checkpoint::files::unreadable;
use furcate_core::random::Stream;
use furcate_core::{Error, ErrorKind, Result};
use half::bf16;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::config::Config;
use crate::mtp::WRONG_HEAD_REMEDY;
use crate::mtp::fitted::{FittedHeadInfo, METADATA_KEY};
use crate::tensor_names::MTP_PREFIX;

pub(super) const ATTENTION: &str = "layers.0.self_attn";
pub(super) const MLP: &str = "layers.0.mlp";

/// A weight of this size or more means that the fit has diverged.
const MAX_WEIGHT: f32 = 1e6;

/// One weight tensor. A norm or a bias has one input.
pub(super) struct Parameter {
    /// Its name in the file, without `mtp.`.
    pub name: String,
    pub inputs: usize,
    pub outputs: usize,
    /// A row for each output, as in the file.
    pub values: Vec<f32>,
}

impl Parameter {
    fn stored_name(&self) -> String {
        format!("{MTP_PREFIX}{}", self.name)
    }

    fn stored_shape(&self) -> Vec<usize> {
        if self.inputs == 1 {
            vec![self.outputs]
        } else {
            vec![self.outputs, self.inputs]
        }
    }
}

/// The parameters that a head for this model has, still without values.
fn declare(config: &Config, mlp_width: usize) -> Vec<Parameter> {
    let hidden_size = config.hidden_size;
    let head_size = config.heads.head_size;
    let query_width = config.heads.query_heads * head_size;
    let kv_width = config.heads.kv_heads * head_size;
    let gate_width = if config.gated_attention {
        query_width
    } else {
        0
    };

    let mut parameters = Vec::new();
    let mut add = |name: String, inputs, outputs| {
        parameters.push(Parameter {
            name,
            inputs,
            outputs,
            values: Vec::new(),
        });
    };
    add("fc.weight".to_owned(), 2 * hidden_size, hidden_size);
    let mut add_linear = |parent: &str, name: &str, inputs, outputs, has_bias: bool| {
        add(format!("{parent}.{name}.weight"), inputs, outputs);
        if has_bias {
            add(format!("{parent}.{name}.bias"), 1, outputs);
        }
    };
    add_linear(
        ATTENTION,
        "q_proj",
        hidden_size,
        query_width + gate_width,
        config.qkv_bias,
    );
    add_linear(ATTENTION, "k_proj", hidden_size, kv_width, config.qkv_bias);
    add_linear(ATTENTION, "v_proj", hidden_size, kv_width, config.qkv_bias);
    add_linear(
        ATTENTION,
        "o_proj",
        query_width,
        hidden_size,
        config.attention_output_bias,
    );
    add_linear(MLP, "gate_proj", hidden_size, mlp_width, config.mlp_bias);
    add_linear(MLP, "up_proj", hidden_size, mlp_width, config.mlp_bias);
    add_linear(MLP, "down_proj", mlp_width, hidden_size, config.mlp_bias);
    for norm in [
        "pre_fc_norm_embedding",
        "pre_fc_norm_hidden",
        "layers.0.input_layernorm",
        "layers.0.post_attention_layernorm",
        "norm",
    ] {
        add(format!("{norm}.weight"), 1, hidden_size);
    }
    if config.qk_norm {
        add(format!("{ATTENTION}.q_norm.weight"), 1, head_size);
        add(format!("{ATTENTION}.k_norm.weight"), 1, head_size);
    }
    parameters
}

/// The values that a fit starts from. The head's final norm starts as the model's, if that has one.
pub(super) fn initial(
    config: &Config,
    mlp_width: usize,
    final_norm: Option<Vec<f32>>,
) -> Vec<Parameter> {
    let mut random = Stream::new(0);
    let mut parameters = declare(config, mlp_width);
    for parameter in &mut parameters {
        let count = parameter.inputs * parameter.outputs;
        parameter.values = if parameter.inputs > 1 {
            // Uniform within one over the root of the inputs, as PyTorch starts a linear layer.
            let bound = (parameter.inputs as f32).sqrt().recip();
            (0..count)
                .map(|_| (random.below(2001) as f32 / 1e3 - 1.0) * bound)
                .collect()
        } else if parameter.name.ends_with(".bias") {
            vec![0.0; count]
        } else if parameter.name == "norm.weight"
            && let Some(weight) = &final_norm
        {
            weight.clone()
        } else {
            vec![1.0; count]
        };
    }
    parameters
}

pub(super) fn read(path: &Path, config: &Config, mlp_width: usize) -> Result<Vec<Parameter>> {
    let tensors = Tensors::open_under(path, MTP_PREFIX)?;
    let mut parameters = declare(config, mlp_width);
    for parameter in &mut parameters {
        let view = tensors.get_with_remedy(
            &parameter.stored_name(),
            &parameter.stored_shape(),
            WRONG_HEAD_REMEDY,
        )?;
        parameter.values = view.values().map_err(|error| unreadable(path, error))?;
    }
    Ok(parameters)
}

/// The bytes of a head's safetensors file, in bf16.
pub(super) fn serialize(parameters: &[Parameter], info: &FittedHeadInfo) -> Result<Vec<u8>> {
    let mut buffers: Vec<Vec<u8>> = Vec::new();
    for Parameter { values, .. } in parameters {
        if !values.iter().all(|value| value.abs() < MAX_WEIGHT) {
            return Err(Error::new(
                ErrorKind::Model,
                "the weights have diverged; lower the learning rate",
            ));
        }
        let bytes = values
            .iter()
            .flat_map(|&value| bf16::from_f32(value).to_le_bytes());
        buffers.push(bytes.collect());
    }
    let views = parameters.iter().zip(&buffers).map(|(parameter, bytes)| {
        let view = TensorView::new(Dtype::BF16, parameter.stored_shape(), bytes);
        (parameter.stored_name(), view.expect("the shape fits"))
    });
    let info = serde_json::to_string(info).expect("it is plain data");
    let metadata = HashMap::from([(METADATA_KEY.to_owned(), info)]);
    Ok(safetensors::serialize(views, Some(metadata)).expect("the tensors are well formed"))
}
