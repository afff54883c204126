//! The architectures and the options that the decoder runs.

use furcate_checkpoint::settings::unsupported;
use furcate_core::Result;
use furcate_core::json::Json;

/// Only this module knows it. Everything else asks the [`Config`](super::Config) what a layer does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Llama,
    /// Llama without RoPE in some layers.
    SmolLm3,
    Qwen2,
    Qwen3,
    Qwen3Next,
    /// Up to Qwen3.8.
    Qwen3_5,
    Qwen4,
}

impl Family {
    /// Whether it has DeltaNet layers, gated attention, and norms that add one to the weight.
    pub fn is_hybrid(self) -> bool {
        matches!(self, Self::Qwen3Next | Self::Qwen3_5 | Self::Qwen4)
    }
}

/// The family of a `model_type`, and whether it is a mixture of experts.
pub(super) fn family(model_type: &str) -> Result<(Family, bool)> {
    match model_type {
        "llama" => Ok((Family::Llama, false)),
        "smollm3" => Ok((Family::SmolLm3, false)),
        // On text alone, a vision model is its family's plain decoder.
        "qwen2" | "qwen2_vl" | "qwen2_vl_text" | "qwen2_5_vl" | "qwen2_5_vl_text" => {
            Ok((Family::Qwen2, false))
        }
        "qwen3" | "qwen3_vl" | "qwen3_vl_text" => Ok((Family::Qwen3, false)),
        "qwen3_moe" | "qwen3_vl_moe" | "qwen3_vl_moe_text" => Ok((Family::Qwen3, true)),
        "qwen3_5" | "qwen3_5_text" => Ok((Family::Qwen3_5, false)),
        "qwen3_5_moe" | "qwen3_5_moe_text" => Ok((Family::Qwen3_5, true)),
        "qwen3_next" => Ok((Family::Qwen3Next, true)),
        "qwen4" | "qwen4_text" => Ok((Family::Qwen4, false)),
        "qwen4_moe" | "qwen4_moe_text" | "qwen4_exp" | "qwen4_exp_text" => {
            Ok((Family::Qwen4, true))
        }
        other => Err(unsupported(
            format_args!("the architecture {other:?}"),
            "use a model of type qwen2, qwen3, qwen3_moe, qwen3_next, qwen3_5, qwen3_5_moe, qwen4, qwen4_moe, qwen4_exp, one of their VL forms, smollm3 or llama",
        )),
    }
}

pub(super) fn refuse_unimplemented(json: &Json, family: Family) -> Result<()> {
    // Only MLX writes its settings under this key.
    let mlx = json.get("quantization");
    let modes = mlx.into_iter().chain(
        mlx.iter()
            .flat_map(|all| all.as_object())
            .flatten()
            .map(|(_, module)| module),
    );
    let mode = modes
        .filter_map(|settings| settings.get("mode"))
        .find(|mode| mode.as_str() != Ok("affine"));
    if let Some(name) = mode {
        return Err(unsupported(
            format_args!("the quantization {name}"),
            "use a 16-bit checkpoint, MLX's affine one, or GGUF",
        ));
    }
    let gates: &[&str] = match family {
        Family::Qwen4 => &["\"silu\"", "\"swish\"", "\"sigmoid\""],
        _ => &["\"silu\"", "\"swish\""],
    };
    let allowed: [(&str, &[&str], &str); 8] = [
        (
            "indexer_kv_heads",
            &["1"],
            "use a model whose indexer has one key head",
        ),
        (
            "ple_storage",
            &[],
            "use the checkpoint that holds its own n-gram table",
        ),
        ("is_causal", &["true"], "use a causal model"),
        (
            "hidden_act",
            &["\"silu\"", "\"swish\""],
            "use a model with silu",
        ),
        ("output_gate_type", gates, "use a model with silu"),
        (
            "attn_output_gate",
            &["true"],
            "use a model with gated attention",
        ),
        (
            "use_sliding_window",
            &["false"],
            "use a model with full attention",
        ),
        (
            "rope_interleaved",
            &["false"],
            "use a checkpoint in transformers' own layout",
        ),
    ];
    for (key, values, remedy) in allowed {
        match json.get(key) {
            Some(Json::Object(_)) => return Err(unsupported(key, remedy)),
            Some(value) if !values.contains(&value.to_string().as_str()) => {
                return Err(unsupported(format_args!("{key} = {value}"), remedy));
            }
            _ => {}
        }
    }
    Ok(())
}
