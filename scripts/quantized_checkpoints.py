"""Makes tests/fixtures/gguf and tests/fixtures/mlx, with llama.cpp's and mlx-lm's own converters.

Usage: quantized_checkpoints.py CONVERT_HF_TO_GGUF_PY LLAMA_QUANTIZE

`checksums.json` holds a checksum of the matrices of each quantized fixture, as their makers decode them.
"""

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
    out, checksums = tiny.fresh_folder("gguf"), {}
    for name in ARCHITECTURES.keys() - {"sparse", "wide"}:
        to_gguf(Path(shutil.copytree(tiny.FIXTURES / name, scratch / name)), out / f"{name}.gguf", "f32")
    tiny.save_expected(out, make(SPARSE, scratch / "sparse"))
    to_gguf(scratch / "sparse", out / "sparse.gguf", "f32")
    make(WIDE, scratch / "wide")
    to_gguf(scratch / "wide", out / "BF16.gguf", "bf16")
    for kind in ("Q4_0", "Q4_1", "Q4_K_M", "Q5_K_M"):
        subprocess.run([sys.argv[2], out / "BF16.gguf", out / f"{kind}.gguf", kind], check=True)
        tensors = [tensor for tensor in gguf.GGUFReader(out / f"{kind}.gguf").tensors if len(tensor.shape) == 2]
        print(kind, sorted({tensor.tensor_type.name for tensor in tensors}))
        checksums[f"gguf/{kind}.gguf"] = checksum(gguf.dequantize(one.data, one.tensor_type) for one in tensors)
    return checksums


def make_mlx(scratch: Path) -> dict[str, int]:
    source, out = scratch / "mixture", tiny.FIXTURES / "mlx"
    make(MIXTURE, source)
    tiny.write_json(source / "config.json", {"model_type": "qwen3_5_moe", "text_config": MIXTURE.config})
    tensors = load_file(source / "model.safetensors")
    renamed = {name.replace("model.", "model.language_model.", 1): one.clone() for name, one in tensors.items()}
    save_file(renamed, source / "model.safetensors")
    widths = iter([8, 6, 5, 4, 3, 2] * 99)

    def settings(path: str, module: Any, *_: Any) -> dict[str, int]:
        group = next(size for size in (128, 64, 32) if module.weight.shape[-1] % size == 0)
        return {"bits": next(widths), "group_size": group}

    shutil.rmtree(out, ignore_errors=True)
    mlx_lm.convert(str(source), str(out), quantize=True, q_group_size=32, quant_predicate=settings)
    (out / "README.md").unlink(missing_ok=True)

    model = mlx_lm.load(str(out))[0]
    model.set_dtype(mx.float32)
    modules = [module for _, module in model.named_modules() if hasattr(module, "scales")]
    decoded = (mx.dequantize(one.weight, one.scales, one.biases, one.group_size, one.bits) for one in modules)
    tokens = torch.randint(tiny.VOCAB_SIZE, (150,))
    log_probs = torch.from_numpy(np.array(model(mx.array(tokens[None].numpy()))[0])).log_softmax(-1)
    following = log_probs[:-1].gather(1, tokens[1:, None])[:, 0]
    expected = {"tokens": tokens.tolist(), "next": tiny.rounded(following), "last": tiny.rounded(log_probs[-1])}
    tiny.write_json(out / "expected.json", expected, indent=None)
    return {"mlx": checksum(map(np.array, decoded))}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tiny.write_json(tiny.FIXTURES / "checksums.json", make_gguf(Path(scratch)) | make_mlx(Path(scratch)))


if __name__ == "__main__":
    main()
