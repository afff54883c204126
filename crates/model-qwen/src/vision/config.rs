//! The shape of a vision tower, from a config's `vision_config`.

use furcate_checkpoint::settings::{positive, size_up_to, unsupported};
use furcate_core::json::Json;
use furcate_core::{Error, Result};

/// Far above any real tower's sizes, and low enough that four can be multiplied.
const MAX_SIZE: usize = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TowerKind {
    /// That of Qwen3-VL, Qwen3.5 to 3.8 and Qwen4. It has 2-D RoPE, and an MLP joins its patches.
    Qwen,
    /// SigLIP. One matrix joins its patches.
    SmolVlm,
}

#[derive(Clone, Debug)]
pub(crate) struct TowerConfig {
    pub kind: TowerKind,
    pub depth: usize,
    pub width: usize,
    pub heads: usize,
    pub mlp_width: usize,
    pub epsilon: f32,
    /// The side of a patch, in pixels.
    pub patch_side: usize,
    /// How many frames of a video a patch spans. An image fills all of them.
    pub frames: usize,
    /// The side of a token, in patches.
    pub merge: usize,
    /// The side of the square table of position embeddings.
    pub table_side: usize,
    /// The blocks whose output is also added to the image's rows after the decoder's first layers.
    pub deepstack_blocks: Vec<usize>,
    /// The decoder's hidden size.
    pub output_width: usize,
}

impl TowerConfig {
    pub fn parse(root: &Json, output_width: usize) -> Result<Self> {
        let model_type = root.required("model_type", Json::as_str)?;
        let config = root.required("vision_config", |json| match model_type {
            "idefics3" | "smolvlm" => Self::smolvlm(root, json, output_width),
            "qwen3_vl" | "qwen3_vl_moe" => Self::qwen(json, output_width, true),
            "qwen3_5" | "qwen3_5_moe" | "qwen4" | "qwen4_moe" | "qwen4_exp" => {
                Self::qwen(json, output_width, false)
            }
            other => Err(other_tower(other)),
        })?;
        // RoPE turns a pair of dimensions for the row, and another for the column.
        if !config.width.is_multiple_of(4 * config.heads) {
            let message = "a head's size must be a multiple of four";
            return Err(Error::input(message).within("vision_config"));
        }
        Ok(config)
    }

    pub fn head_size(&self) -> usize {
        self.width / self.heads
    }

    /// The width of the patches of one token, side by side.
    pub fn merged_width(&self) -> usize {
        self.width * self.merge * self.merge
    }

    /// The defaults here and below are those of transformers.
    fn qwen(json: &Json, output_width: usize, has_deepstack: bool) -> Result<Self> {
        check_activation(json)?;
        let depth = size_or(json, "depth", 27)?;
        let mut deepstack_blocks = Vec::new();
        if has_deepstack {
            let blocks = json.optional("deepstack_visual_indexes", |list| list.to("indices"))?;
            deepstack_blocks = blocks.unwrap_or(vec![8, 16, 24]);
            deepstack_blocks.retain(|&block| block < depth);
        }
        let table_size = json.optional("num_position_embeddings", |json| {
            size_up_to(json, MAX_SIZE * MAX_SIZE)
        })?;
        Ok(Self {
            kind: TowerKind::Qwen,
            depth,
            width: size_or(json, "hidden_size", 1152)?,
            heads: size_or(json, "num_heads", 16)?,
            mlp_width: size_or(json, "intermediate_size", 4304)?,
            epsilon: 1e-6,
            patch_side: size_or(json, "patch_size", 16)?,
            frames: size_or(json, "temporal_patch_size", 2)?,
            merge: size_or(json, "spatial_merge_size", 2)?,
            table_side: table_size.unwrap_or(2304).isqrt(),
            deepstack_blocks,
            output_width,
        })
    }

    fn smolvlm(root: &Json, json: &Json, output_width: usize) -> Result<Self> {
        check_activation(json)?;
        let patch_side = size_or(json, "patch_size", 32)?;
        Ok(Self {
            kind: TowerKind::SmolVlm,
            depth: size_or(json, "num_hidden_layers", 12)?,
            width: size_or(json, "hidden_size", 1152)?,
            heads: size_or(json, "num_attention_heads", 16)?,
            mlp_width: size_or(json, "intermediate_size", 3072)?,
            epsilon: json.optional("layer_norm_eps", positive)?.unwrap_or(1e-6) as f32,
            patch_side,
            frames: 1,
            merge: size_or(root, "scale_factor", 2)?,
            table_side: size_or(json, "image_size", 224)? / patch_side,
            deepstack_blocks: Vec::new(),
            output_width,
        })
    }
}

pub(super) fn other_tower(name: &str) -> Error {
    unsupported(
        format_args!("the vision tower of {name:?}"),
        "send it text only, or use Qwen3-VL, Qwen3.5 or later, or SmolVLM",
    )
}

fn size_or(json: &Json, key: &str, default: usize) -> Result<usize> {
    let size = json.optional(key, |json| size_up_to(json, MAX_SIZE))?;
    Ok(size.unwrap_or(default))
}

fn check_activation(json: &Json) -> Result<()> {
    match json.optional("hidden_act", Json::as_str)? {
        None | Some("gelu_pytorch_tanh") => Ok(()),
        Some(other) => Err(unsupported(
            format_args!("a vision tower with {other:?}"),
            "use one with gelu_pytorch_tanh",
        )),
    }
}
