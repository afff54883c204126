"""Writes four layers of random weights at the widths of Qwen3-Next or Qwen4, to time peers on.

Usage: four_layers.py qwen3-next|qwen4|qwen4-moe|flash-next TOKENIZER_FOLDER OUT

llama.cpp's converter takes the two mixtures, with --no-mtp. The widths are those of the `random:` shapes. The n-gram
table is smaller, and the dense model's embedding is tied so that transformers can hold it in f32.

flash-next is for the cost of one layer in decoding. It has a tiny vocabulary, and 32 of the 512 experts, of which a
token still uses ten.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

HYBRID: dict[str, Any] = {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "max_position_embeddings": 262144,
    "eos_token_id": 151645,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
}
QWEN4 = {**HYBRID, "output_gate_type": "sigmoid"}
# Each shape has its model type, its architecture, and the settings that differ from transformers' defaults.
SHAPES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "qwen3-next": ("qwen3_next", "Qwen3NextForCausalLM", HYBRID),
    "qwen4": (
        "qwen4_text",
        "Qwen4ForCausalLM",
        {**QWEN4, "hidden_size": 5120, "intermediate_size": 17408, "tie_word_embeddings": True}
        | {"num_attention_heads": 24, "num_key_value_heads": 4, "linear_num_value_heads": 48},
    ),
    "qwen4-moe": (
        "qwen4_moe_text",
        "Qwen4ExpForCausalLM",
        {**QWEN4, "num_experts": 256, "num_experts_per_tok": 8}
        | {"ple_layer_ids": [2], "ngram_vocab_size_base": 100_000, "split_ngram_parts": 1},
    ),
    "flash-next": (
        "qwen4_moe_text",
        "Qwen4ExpForCausalLM",
        {**QWEN4, "hidden_size": 2560, "vocab_size": 1024, "eos_token_id": 0, "indexer_head_dim": 128}
        | {"num_attention_heads": 24, "num_key_value_heads": 2, "linear_num_value_heads": 48}
        | {"num_experts": 32, "num_experts_per_tok": 10, "ple_layer_ids": []}
        | {"moe_intermediate_size": 640, "shared_expert_intermediate_size": 640},
    ),
}


def random_tensors(model: Any) -> dict[str, torch.Tensor]:
    """Cuts every weight from one stretch of noise, which is far faster than drawing each."""
    # The length is prime, so that no two rows are alike.
    noise = (0.02 * torch.randn(10_000_019)).bfloat16()
    tensors = {}
    for index, (name, weight) in enumerate(model.named_parameters()):
        shifted = noise.roll(index * 7919)
        values = shifted.repeat(weight.numel() // len(noise) + 1)[: weight.numel()]
        tensors[name.replace("ngram_embedding.", "ngram_embedding.shard_0.")] = values.view(weight.shape).clone()
    return tensors


def main() -> None:
    model_type, architecture, settings = SHAPES[sys.argv[1]]
    tokenizer = Path(sys.argv[2])
    out = Path(sys.argv[3])
    config = transformers.AutoConfig.for_model(model_type, architectures=[architecture], **settings)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(0)
    tensors = random_tensors(model)
    # On the meta device the n-gram table's buffers have no values, so they come from a module that is built again.
    for name, module in model.named_modules():
        if name.endswith("ple_embedding"):
            rebuilt = type(module)(config, module.ngram_heads, 0)
            tensors |= {f"{name}.{part}": values for part, values in rebuilt.named_buffers()}
    out.mkdir(parents=True, exist_ok=True)
    save_file(tensors, out / "model.safetensors", metadata={"format": "pt"})
    (out / "config.json").write_text(json.dumps(config.to_dict() | {"layer_types": HYBRID["layer_types"]}))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(tokenizer / name, out)


if __name__ == "__main__":
    main()
