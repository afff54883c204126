//! The model families that the decoder runs, and the settings that it refuses.

use furcate_checkpoint::settings::unsupported;
use furcate_core::Result;
use furcate_core::json::Json;

/// Only the `config` module knows a model's family. The decoder asks the config what a layer does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Llama,
    /// Llama without RoPE in some layers.
    SmolLm3,
    Qwen2,
    Qwen3,
    Qwen3Next,
    /// Qwen3.5 up to Qwen3.8.
    Qwen3_5,
    Qwen4,
}

impl Family {
    /// Whether it has DeltaNet layers, gated attention, and norms that add one to the weight.
    pub fn is_hybrid(self) -> bool {
        matches!(self, Self::Qwen3Next | Self::Qwen3_5 | Self::Qwen4)
    }
}

/// What a config's `model_type` says.
#[derive(Clone, Copy)]
pub(super) struct Architecture {
    pub family: Family,
    pub has_experts: bool,
}

impl Architecture {
    pub fn from_model_type(model_type: &str) -> Result<Self> {
        let dense = |family| {
            Ok(Self {
                family,
                has_experts: false,
            })
        };
        let mixture = |family| {
            Ok(Self {
                family,
                has_experts: true,
            })
        };
        // On text alone, a vision model is its family's plain decoder.
        match model_type {
            "llama" | "idefics3" | "smolvlm" => dense(Family::Llama),
            "smollm3" => dense(Family::SmolLm3),
            "qwen2" | "qwen2_vl" | "qwen2_vl_text" | "qwen2_5_vl" | "qwen2_5_vl_text" => {
                dense(Family::Qwen2)
            }
            "qwen3" | "qwen3_vl" | "qwen3_vl_text" => dense(Family::Qwen3),
            "qwen3_moe" | "qwen3_vl_moe" | "qwen3_vl_moe_text" => mixture(Family::Qwen3),
            "qwen3_5" | "qwen3_5_text" => dense(Family::Qwen3_5),
            "qwen3_5_moe" | "qwen3_5_moe_text" => mixture(Family::Qwen3_5),
            "qwen3_next" => mixture(Family::Qwen3Next),
            "qwen4" | "qwen4_text" => dense(Family::Qwen4),
            "qwen4_moe" | "qwen4_moe_text" | "qwen4_exp" | "qwen4_exp_text" => {
                mixture(Family::Qwen4)
            }
            other => Err(unsupported(
                format_args!("the architecture {other:?}"),
                "use a model of type qwen2, qwen3, qwen3_moe, qwen3_next, qwen3_5, qwen3_5_moe, \
                 qwen4, qwen4_moe, qwen4_exp, one of their VL forms, smollm3, idefics3 or llama",
            )),
        }
    }
}

/// Refuses settings that would change the model's results, and that the decoder does not implement.
pub(super) fn refuse_unimplemented(json: &Json, family: Family) -> Result<()> {
    refuse_other_mlx_modes(json)?;

    // `allowed` has the values that the setting may have, written as JSON.
    let check = |key: &str, allowed: &[&str], remedy: &str| match json.get(key) {
        Some(Json::Object(_)) => Err(unsupported(key, remedy)),
        Some(value) if !allowed.contains(&value.to_string().as_str()) => {
            Err(unsupported(format_args!("{key} = {value}"), remedy))
        }
        _ => Ok(()),
    };
    let silu: &[&str] = &[r#""silu""#, r#""swish""#];
    let output_gates = match family {
        Family::Qwen4 => &[r#""silu""#, r#""swish""#, r#""sigmoid""#],
        _ => silu,
    };
    check(
        "indexer_kv_heads",
        &["1"],
        "use a model whose indexer has one key head",
    )?;
    check(
        "ple_storage",
        &[],
        "use the checkpoint that holds its own n-gram table",
    )?;
    check("is_causal", &["true"], "use a causal model")?;
    check("hidden_act", silu, "use a model with silu")?;
    check("output_gate_type", output_gates, "use a model with silu")?;
    check(
        "attn_output_gate",
        &["true"],
        "use a model with gated attention",
    )?;
    check(
        "use_sliding_window",
        &["false"],
        "use a model with full attention",
    )?;
    check(
        "rope_interleaved",
        &["false"],
        "use a checkpoint in transformers' own layout",
    )
}

/// Only MLX writes the key `quantization`. It has a mode for the whole model, and may have another
/// for each module.
fn refuse_other_mlx_modes(json: &Json) -> Result<()> {
    let Some(quantization) = json.get("quantization") else {
        return Ok(());
    };
    let modules = quantization
        .as_object()
        .into_iter()
        .flatten()
        .map(|(_, module)| module);
    for settings in std::iter::once(quantization).chain(modules) {
        if let Some(mode) = settings.get("mode")
            && mode.as_str() != Ok("affine")
        {
            return Err(unsupported(
                format_args!("the quantization {mode}"),
                "use a 16-bit checkpoint, MLX's affine one, or GGUF",
            ));
        }
    }
    Ok(())
}
