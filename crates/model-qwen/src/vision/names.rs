//! What each format calls a vision tower's tensors.

use furcate_checkpoint::Tensors;
use furcate_checkpoint::files::damaged;
use furcate_core::Result;

use super::config::TowerKind;

/// How the names of a tower's tensors start, in any format.
const PREFIXES: [&str; 6] = [
    "visual.",
    "vision_tower.",
    "vision_model.",
    "connector.",
    "v.",
    "mm.",
];

pub(crate) fn is_of_tower(tensor: &str) -> bool {
    PREFIXES.iter().any(|prefix| tensor.starts_with(prefix))
}

/// Modules' names, without `.weight` or `.bias`.
pub(crate) struct Names {
    /// What stands before all the others.
    pub root: &'static str,
    pub patches: &'static str,
    pub positions: &'static str,
    /// A block's index follows this, and then the names in `block`.
    pub blocks: &'static str,
    pub block: BlockNames,
    pub merger: MergerNames,
    /// A number follows this, and then the names in `deepstack`.
    pub deepstacks: &'static str,
    pub deepstack: MergerNames,
    /// Whether that number is the block's, and not the merger's place among the others.
    pub numbers_deepstack_by_block: bool,
}

pub(crate) struct BlockNames {
    pub attention_norm: &'static str,
    /// The queries, keys and values: one fused module, or three.
    pub inputs: &'static [&'static str],
    pub output: &'static str,
    pub mlp_norm: &'static str,
    pub up: &'static str,
    pub down: &'static str,
}

pub(crate) struct MergerNames {
    pub norm: &'static str,
    /// SmolVLM has no such layer.
    pub hidden: Option<&'static str>,
    pub output: &'static str,
}

const QWEN: Names = Names {
    root: "visual.",
    patches: "patch_embed.proj",
    positions: "pos_embed",
    blocks: "blocks",
    block: BlockNames {
        attention_norm: "norm1",
        inputs: &["attn.qkv"],
        output: "attn.proj",
        mlp_norm: "norm2",
        up: "mlp.linear_fc1",
        down: "mlp.linear_fc2",
    },
    merger: MergerNames {
        norm: "merger.norm",
        hidden: Some("merger.linear_fc1"),
        output: "merger.linear_fc2",
    },
    deepstacks: "deepstack_merger_list",
    deepstack: MergerNames {
        norm: "norm",
        hidden: Some("linear_fc1"),
        output: "linear_fc2",
    },
    numbers_deepstack_by_block: false,
};

const QWEN_IN_MLX: Names = Names {
    root: "vision_tower.",
    ..QWEN
};

const QWEN_IN_GGUF: Names = Names {
    root: "",
    patches: "v.patch_embd",
    positions: "v.position_embd",
    blocks: "v.blk",
    block: BlockNames {
        attention_norm: "ln1",
        inputs: &["attn_qkv"],
        output: "attn_out",
        mlp_norm: "ln2",
        up: "ffn_up",
        down: "ffn_down",
    },
    merger: MergerNames {
        norm: "v.post_ln",
        hidden: Some("mm.0"),
        output: "mm.2",
    },
    deepstacks: "v.deepstack",
    deepstack: MergerNames {
        norm: "norm",
        hidden: Some("fc1"),
        output: "fc2",
    },
    numbers_deepstack_by_block: true,
};

const SMOLVLM: Names = Names {
    root: "",
    patches: "vision_model.embeddings.patch_embedding",
    positions: "vision_model.embeddings.position_embedding",
    blocks: "vision_model.encoder.layers",
    block: BlockNames {
        attention_norm: "layer_norm1",
        inputs: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        output: "self_attn.out_proj",
        mlp_norm: "layer_norm2",
        up: "mlp.fc1",
        down: "mlp.fc2",
    },
    merger: MergerNames {
        norm: "vision_model.post_layernorm",
        hidden: None,
        output: "connector.modality_projection.proj",
    },
    ..QWEN
};

const SMOLVLM_IN_GGUF: Names = Names {
    block: BlockNames {
        inputs: &["attn_q", "attn_k", "attn_v"],
        ..QWEN_IN_GGUF.block
    },
    merger: MergerNames {
        norm: "v.post_ln",
        hidden: None,
        output: "mm.model.fc",
    },
    ..QWEN_IN_GGUF
};

impl Names {
    /// The names that `tensors` use.
    pub fn of(kind: TowerKind, tensors: &Tensors) -> Result<&'static Self> {
        let candidates: &[&Self] = match kind {
            TowerKind::Qwen => &[&QWEN, &QWEN_IN_MLX, &QWEN_IN_GGUF],
            TowerKind::SmolVlm => &[&SMOLVLM, &SMOLVLM_IN_GGUF],
        };
        let is_used = |names: &&Self| {
            let name = format!("{}{}.weight", names.root, names.patches);
            tensors.is_random() || tensors.shape(&name).is_some()
        };
        candidates.iter().copied().find(is_used).ok_or_else(|| {
            let cause = "it was saved without its vision tower, so it reads no images";
            damaged(tensors.folder(), cause)
        })
    }
}
