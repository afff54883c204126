//! Reads a config's `quantization_config`. MLX needs none, as its shapes say how weights are stored.

use furcate_core::json::Json;
use furcate_core::{Error, Result};

use crate::settings::{is_set, size, unsupported};
use crate::tensors::{Packing, ScaleBlock};

/// GPTQ's first format stores each zero point less one.
const GPTQ_V1: Packing = Packing::Gptq { zero_shift: 1 };
const GPTQ_V2: Packing = Packing::Gptq { zero_shift: 0 };

const COMPRESSED_TENSORS_FORMATS: [&str; 6] = [
    "pack-quantized",
    "float-quantized",
    "int-quantized",
    "naive-quantized",
    "mixed-precision",
    "dense",
];

/// How the config says that the weights are stored.
pub fn packing(config: &Json) -> Result<Option<Packing>> {
    let Some(json) = config.get("quantization_config") else {
        return Ok(None);
    };
    let settings = Settings { json };
    let packing = match settings.lowercase("quant_method", "")?.as_str() {
        "" => return Ok(None),
        "awq" => settings.awq()?,
        "gptq" => settings.gptq()?,
        "fp8" => settings.fp8()?,
        "auto-round" | "intel/auto-round" => settings.auto_round()?,
        "compressed-tensors" => settings.compressed_tensors()?,
        _ => return Err(settings.unsupported("quant_method")),
    };
    Ok(Some(packing))
}

/// The `quantization_config`, or an object within it.
struct Settings<'a> {
    json: &'a Json,
}

impl Settings<'_> {
    fn awq(&self) -> Result<Packing> {
        self.allow_only("version", &["gemm"])?;
        self.allow_only("format", &["gemm"])?;
        Ok(Packing::Awq)
    }

    fn gptq(&self) -> Result<Packing> {
        if is_set(self.json, "desc_act")? && !is_set(self.json, "static_groups")? {
            return Err(self.unsupported("desc_act"));
        }
        if is_set(self.json, "is_marlin_format")? {
            return Err(self.unsupported("is_marlin_format"));
        }
        let format = self.lowercase("format", "gptq")?;
        match self.lowercase("checkpoint_format", &format)?.as_str() {
            "gptq" => Ok(GPTQ_V1),
            "gptq_v2" => Ok(GPTQ_V2),
            _ => Err(self.unsupported("checkpoint_format")),
        }
    }

    fn fp8(&self) -> Result<Packing> {
        self.allow_only("activation_scheme", &["dynamic"])?;
        match self.scale_block("weight_block_size")? {
            Some(block) => Ok(Packing::Fp8(block)),
            None => Err(self.unsupported("weight_block_size")),
        }
    }

    /// AutoRound writes the tensors of GPTQ or of AWQ. Early versions named the layout in `backend`.
    fn auto_round(&self) -> Result<Packing> {
        self.allow_only("data_type", &["int", "int_sym", "int_asym"])?;
        self.refuse_transforms("rotation_config")?;
        self.refuse_transforms("hadamard_config")?;
        let backend = self.lowercase("backend", "auto")?;
        let default_layout = match backend.as_str() {
            "auto" => "auto_round:auto_gptq",
            backend => backend,
        };
        let layout = self.lowercase("packing_format", default_layout)?;
        let layout = layout.strip_prefix("auto_round").unwrap_or(&layout);
        let has_packing_format = self.json.get("packing_format").is_some();
        match layout.trim_start_matches(':') {
            "" | "gptqmodel" | "exllamav2" | "tritonv2" => Ok(GPTQ_V2),
            "auto" | "auto_gptq" | "gptq" | "gptq:exllamav2" | "gptq:tritonv2" => Ok(GPTQ_V1),
            "auto_awq" | "awq" | "awq:gemm" => Ok(Packing::Awq),
            _ if has_packing_format => Err(self.unsupported("packing_format")),
            _ => Err(self.unsupported("backend")),
        }
    }

    /// What the config says of activations and the KV cache is ignored, so those stay more precise.
    fn compressed_tensors(&self) -> Result<Packing> {
        self.allow_only("format", &COMPRESSED_TENSORS_FORMATS)?;
        self.refuse_transforms("transform_config")?;
        if let Some(sparsity) = self.nested("sparsity_config") {
            sparsity.allow_only("format", &["dense"])?;
        }
        let groups = self.json.optional("config_groups", Json::as_object)?;
        let mut block = None;
        for (_, json) in groups.unwrap_or_default() {
            let group = Settings { json };
            group.allow_only("format", &COMPRESSED_TENSORS_FORMATS)?;
            let Some(weights) = group.nested("weights") else {
                continue;
            };
            weights.allow_only("strategy", &["group", "channel", "tensor", "block"])?;
            let reorders_inputs = match weights.json.get("actorder") {
                Some(Json::Bool(is_on)) => *is_on,
                Some(Json::String(order)) => order == "group" || order == "dynamic",
                _ => false,
            };
            if reorders_inputs {
                return Err(weights.unsupported("actorder"));
            }
            block = weights.scale_block("block_structure")?.or(block);
        }
        Ok(Packing::CompressedTensors { block })
    }

    /// Weights that were rotated need their activations rotated too, which is not implemented.
    fn refuse_transforms(&self, key: &str) -> Result<()> {
        let none = Json::Object(Vec::new());
        match self.json.get(key) {
            Some(transforms) if *transforms != none => Err(self.unsupported(key)),
            _ => Ok(()),
        }
    }

    fn nested(&self, key: &str) -> Option<Self> {
        self.json.get(key).map(|json| Self { json })
    }

    fn lowercase(&self, key: &str, default: &str) -> Result<String> {
        let value = self.json.optional(key, Json::as_str)?;
        Ok(value.unwrap_or(default).to_lowercase())
    }

    /// Refuses any value but those `allowed`. A missing setting passes.
    fn allow_only(&self, key: &str, allowed: &[&str]) -> Result<()> {
        let value = self.lowercase(key, allowed[0])?;
        if !allowed.contains(&value.as_str()) {
            return Err(self.unsupported(key));
        }
        Ok(())
    }

    fn scale_block(&self, key: &str) -> Result<Option<ScaleBlock>> {
        let sizes = self.json.optional(key, |sizes| sizes.each(size))?;
        match sizes.as_deref() {
            None => Ok(None),
            Some(&[rows, columns]) => Ok(Some(ScaleBlock { rows, columns })),
            Some(_) => Err(self.unsupported(key)),
        }
    }

    /// The error for the value of `key`.
    fn unsupported(&self, key: &str) -> Error {
        let value = self.json.get(key).unwrap_or(&Json::Null).to_string();
        unsupported(
            format_args!("the quantization's {key} = {value:.80}"),
            "use a 16-bit, MLX or GGUF checkpoint, or FP8, AWQ or GPTQ as Qwen publishes them",
        )
    }
}
