//! Reads a config's `quantization_config`. MLX's weights say themselves how they are stored.

use furcate_core::json::Json;
use furcate_core::{Error, Result};

use crate::Packing;
use crate::settings::{is_set, size, unsupported};

/// GPTQ's first format stores each zero point less one.
const GPTQ_V1: Packing = Packing::Gptq { zero_shift: 1 };
const GPTQ_V2: Packing = Packing::Gptq { zero_shift: 0 };

/// How the config says that the weights are stored.
pub fn packing(config: &Json) -> Result<Option<Packing>> {
    let Some(settings) = config.get("quantization_config").map(Settings) else {
        return Ok(None);
    };
    let packing = match settings.word("quant_method", "")?.as_str() {
        "" => return Ok(None),
        "awq" => settings.awq(),
        "gptq" => settings.gptq(),
        "fp8" => settings.fp8(),
        "auto-round" | "intel/auto-round" => settings.auto_round(),
        "compressed-tensors" => settings.compressed_tensors(),
        _ => Err(settings.refusal("quant_method")),
    };
    packing.map(Some)
}

struct Settings<'a>(&'a Json);

impl Settings<'_> {
    fn word(&self, key: &str, default: &str) -> Result<String> {
        Ok(self
            .0
            .optional(key, Json::as_str)?
            .unwrap_or(default)
            .to_lowercase())
    }

    /// Refuses any word but those `allowed`. A setting that is absent passes.
    fn require(&self, key: &str, allowed: &[&str]) -> Result<()> {
        if allowed.contains(&self.word(key, allowed[0])?.as_str()) {
            return Ok(());
        }
        Err(self.refusal(key))
    }

    fn refusal(&self, key: &str) -> Error {
        let value = self.0.get(key).unwrap_or(&Json::Null).to_string();
        unsupported(
            format_args!("the quantization's {key} = {value:.80}"),
            "use a 16-bit, MLX or GGUF checkpoint, or FP8, AWQ or GPTQ as Qwen publishes them",
        )
    }

    fn block(&self, key: &str) -> Result<Option<[usize; 2]>> {
        let sizes = self.0.optional(key, |sizes| sizes.each(size))?;
        sizes
            .map(|sizes| sizes.try_into().map_err(|_| self.refusal(key)))
            .transpose()
    }

    fn awq(&self) -> Result<Packing> {
        self.require("version", &["gemm"])?;
        self.require("format", &["gemm"])?;
        Ok(Packing::Awq)
    }

    fn gptq(&self) -> Result<Packing> {
        if is_set(self.0, "desc_act")? && !is_set(self.0, "static_groups")? {
            return Err(self.refusal("desc_act"));
        }
        if is_set(self.0, "is_marlin_format")? {
            return Err(self.refusal("is_marlin_format"));
        }
        match self
            .word("checkpoint_format", &self.word("format", "gptq")?)?
            .as_str()
        {
            "gptq" => Ok(GPTQ_V1),
            "gptq_v2" => Ok(GPTQ_V2),
            _ => Err(self.refusal("checkpoint_format")),
        }
    }

    fn fp8(&self) -> Result<Packing> {
        self.require("activation_scheme", &["dynamic"])?;
        let block = self.block("weight_block_size")?;
        block
            .map(Packing::Fp8)
            .ok_or_else(|| self.refusal("weight_block_size"))
    }

    /// It writes the tensors of GPTQ or of AWQ. Early versions named the layout in `backend`.
    fn auto_round(&self) -> Result<Packing> {
        self.require("data_type", &["int", "int_sym", "int_asym"])?;
        self.refuse_transforms("rotation_config")?;
        self.refuse_transforms("hadamard_config")?;
        let backend = self.word("backend", "auto")?;
        let usual = if backend == "auto" {
            "auto_round:auto_gptq"
        } else {
            &backend
        };
        let layout = self.word("packing_format", usual)?;
        match layout
            .strip_prefix("auto_round")
            .unwrap_or(&layout)
            .trim_start_matches(':')
        {
            "" | "gptqmodel" | "exllamav2" | "tritonv2" => Ok(GPTQ_V2),
            "auto" | "auto_gptq" | "gptq" | "gptq:exllamav2" | "gptq:tritonv2" => Ok(GPTQ_V1),
            "auto_awq" | "awq" | "awq:gemm" => Ok(Packing::Awq),
            _ if self.0.get("packing_format").is_some() => Err(self.refusal("packing_format")),
            _ => Err(self.refusal("backend")),
        }
    }

    /// What it says of activations and of the KV cache is left aside: those stay more precise.
    fn compressed_tensors(&self) -> Result<Packing> {
        const FORMATS: [&str; 6] = [
            "pack-quantized",
            "float-quantized",
            "int-quantized",
            "naive-quantized",
            "mixed-precision",
            "dense",
        ];
        self.require("format", &FORMATS)?;
        self.refuse_transforms("transform_config")?;
        if let Some(sparsity) = self.0.get("sparsity_config") {
            Settings(sparsity).require("format", &["dense"])?;
        }
        let mut block = None;
        for (_, group) in self
            .0
            .optional("config_groups", Json::as_object)?
            .unwrap_or_default()
        {
            Settings(group).require("format", &FORMATS)?;
            let Some(weights) = group.get("weights").map(Settings) else {
                continue;
            };
            weights.require("strategy", &["group", "channel", "tensor", "block"])?;
            let order = weights
                .0
                .get("actorder")
                .map(Json::to_string)
                .unwrap_or_default();
            if ["true", "\"group\"", "\"dynamic\""].contains(&order.as_str()) {
                return Err(weights.refusal("actorder"));
            }
            block = weights.block("block_structure")?.or(block);
        }
        Ok(Packing::CompressedTensors { block })
    }

    /// Weights that were rotated need their activations rotated too.
    fn refuse_transforms(&self, key: &str) -> Result<()> {
        match self.0.get(key) {
            Some(transforms) if *transforms != Json::Object(Vec::new()) => Err(self.refusal(key)),
            _ => Ok(()),
        }
    }
}
