"""Makes tests/fixtures/gguf and tests/fixtures/mlx, with llama.cpp's and mlx-lm's own converters.

Usage: quantized_checkpoints.py CONVERT_HF_TO_GGUF_PY LLAMA_QUANTIZE

`checksums.json` holds a checksum of the matrices of each quantized fixture, as their makers decode them.
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import mlx.core as mx
import mlx_lm
import numpy as np
import tiny_checkpoints as tiny
import torch
from gguf_fixtures import checksum, convert, make
from safetensors.torch import load_file, save_file

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "sparse": "Qwen3MoeForCausalLM",
    "qwen3.5-mtp": "Qwen3_5ForConditionalGeneration",
    "qwen3.5-moe": "Qwen3_5MoeForCausalLM",
    "wide": "Qwen3ForCausalLM",
}
# Rows of 256 get the K types, and narrower ones the types that those fall back to.
WIDE = tiny.Fixture("wide", "qwen3", {"hidden_size": 64, "intermediate_size": 256, "head_dim": 32})
# GGUF has no dense layers in a Qwen3 mixture, and always renormalises.
SPARSE = tiny.Fixture("sparse", "qwen3_moe", {**tiny.EXPERTS, "norm_topk_prob": True}, unfused_layers=[0, 1])
MIXTURE = tiny.Fixture(
    "mixture",
    "qwen3_5_moe_text",
    {
        **tiny.HYBRID,
        **{"hidden_size": 64, "head_dim": 32, "linear_key_head_dim": 32, "linear_value_head_dim": 32},
        **{"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "full_attention_interval": 2},
        **{"shared_expert_intermediate_size": 128, "tie_word_embeddings": False},
    },
)


def to_gguf(folder: Path, out: Path, precision: str) -> None:
    flags = ["--no-mtp"] if folder.name == "qwen3.5-moe" else []
    convert(folder, ARCHITECTURES[folder.name], out, precision, *flags)


def make_gguf(scratch: Path) -> dict[str, int]:
    out = tiny.fresh_folder("gguf")
    checksums = {}
    for name in ARCHITECTURES.keys() - {"sparse", "wide"}:
        source = Path(shutil.copytree(tiny.FIXTURES / name, scratch / name))
        to_gguf(source, out / f"{name}.gguf", "f32")
    tiny.save_expected(out, make(SPARSE, scratch / "sparse"))
    to_gguf(scratch / "sparse", out / "sparse.gguf", "f32")
    make(WIDE, scratch / "wide")
    to_gguf(scratch / "wide", out / "BF16.gguf", "bf16")
    for weight_type in ("Q4_0", "Q4_1", "Q4_K_M", "Q5_K_M"):
        subprocess.run([sys.argv[2], out / "BF16.gguf", out / f"{weight_type}.gguf", weight_type], check=True)
        tensors = [tensor for tensor in gguf.GGUFReader(out / f"{weight_type}.gguf").tensors if len(tensor.shape) == 2]
        print(weight_type, sorted({tensor.tensor_type.name for tensor in tensors}))
        checksums[f"gguf/{weight_type}.gguf"] = checksum(
            gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors
        )
    return checksums


def make_mlx(scratch: Path) -> dict[str, int]:
    source = scratch / "mixture"
    out = tiny.FIXTURES / "mlx"
    make(MIXTURE, source)
    tiny.write_json(source / "config.json", {"model_type": "qwen3_5_moe", "text_config": MIXTURE.config})
    tensors = load_file(source / "model.safetensors")
    renamed = {name.replace("model.", "model.language_model.", 1): tensor.clone() for name, tensor in tensors.items()}
    save_file(renamed, source / "model.safetensors")
    # The modules take turns with every width that MLX has.
    bit_widths = itertools.cycle([8, 6, 5, 4, 3, 2])

    def settings(path: str, module: Any, *_: Any) -> dict[str, int]:
        group = next(size for size in (128, 64, 32) if module.weight.shape[-1] % size == 0)
        return {"bits": next(bit_widths), "group_size": group}

    shutil.rmtree(out, ignore_errors=True)
    mlx_lm.convert(str(source), str(out), quantize=True, q_group_size=32, quant_predicate=settings)
    (out / "README.md").unlink(missing_ok=True)

    model = mlx_lm.load(str(out))[0]
    model.set_dtype(mx.float32)
    modules = [module for _, module in model.named_modules() if hasattr(module, "scales")]
    decoded = (
        mx.dequantize(module.weight, module.scales, module.biases, module.group_size, module.bits) for module in modules
    )
    tokens = tiny.random_tokens()
    logits = model(mx.array(tokens[None].numpy()))[0]
    tiny.write_expected(out, tokens, torch.from_numpy(np.array(logits)))
    return {"mlx": checksum(map(np.array, decoded))}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        checksums = make_gguf(Path(scratch)) | make_mlx(Path(scratch))
    tiny.write_json(tiny.FIXTURES / "checksums.json", checksums)


if __name__ == "__main__":
    main()
