"""Makes tests/fixtures/formats: tiny checkpoints in the other forms that people download.

Usage: published_formats.py CONVERT_HF_TO_GGUF_PY LLAMA_BIN_DIR

Each is written by its format's own program, and decoded by it for `checksums.json`: llama.cpp, autoawq 0.2.6,
auto-gptq 0.7.1 and transformers. Ollama's blob is rewritten from llama.cpp's file, by what its converter does.
"""

import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import tiny_checkpoints as tiny
import torch
import transformers
from gguf_fixtures import checksum, convert, edit_config, make
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

OUT = tiny.FIXTURES / "formats"
TYPES = ["q2_k", "q3_k", "iq4_nl", "iq4_xs", "iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs", "mxfp4"]
# Quantized formats need widths that their groups divide.
BLOCKY = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "head_dim": 32}
# From a module's name and weight to the tensors that store the weight, and the weight that they decode to.
Packer = Callable[[str, torch.Tensor], tuple[tiny.Tensors, torch.Tensor]]


def run_llama_cpp(program: str, *arguments: object) -> None:
    subprocess.run([Path(sys.argv[2]) / program, *map(str, arguments)], check=True, capture_output=True)


def make_types(scratch: Path) -> dict[str, int]:
    """Only `ffn_down` has rows of 256, and in each layer it gets another type. The file has two parts."""
    sizes = {"hidden_size": 32, "intermediate_size": 256, "num_attention_heads": 1, "head_dim": 32}
    make(tiny.Fixture("types", "qwen3", {**sizes, "num_hidden_layers": len(TYPES)}), scratch / "types")
    unquantized = scratch / "wide.gguf"
    quantized = scratch / "whole.gguf"
    imatrix = scratch / "imatrix.gguf"
    convert(scratch / "types", "Qwen3ForCausalLM", unquantized, "bf16")
    (scratch / "text").write_text(tiny.CORPUS * 9)
    run_llama_cpp("llama-imatrix", "-m", unquantized, "-f", scratch / "text", "-c", 64, "-o", imatrix)
    type_flags = []
    for layer, weight_type in enumerate(TYPES):
        type_flags += ["--tensor-type", rf"blk\.{layer}\.ffn_down={weight_type}"]
    run_llama_cpp("llama-quantize", "--imatrix", imatrix, *type_flags, unquantized, quantized, "IQ4_NL")
    run_llama_cpp("llama-gguf-split", "--split", "--split-max-tensors", 60, quantized, OUT / "types")
    tensors = [tensor for tensor in gguf.GGUFReader(quantized).tensors if len(tensor.shape) == 2]
    assert {tensor.tensor_type.name.lower() for tensor in tensors} >= set(TYPES)
    decoded = (gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors)
    return {"formats/types-00001-of-00002.gguf": checksum(decoded)}


def make_ollama_blob() -> None:
    source = gguf.GGUFReader(tiny.FIXTURES / "gguf" / "qwen3.5-mtp.gguf")
    settings = {key: field for key, field in source.fields.items() if not key.startswith(("GGUF.", "general.arch"))}
    layers = settings["qwen35.block_count"].contents() - settings.pop("qwen35.nextn_predict_layers").contents()
    names = {tensor.name for tensor in source.tensors}
    kv_heads = settings["qwen35.attention.head_count_kv"].contents()
    # Ollama marks a recurrent layer by giving it no KV heads.
    kv_heads_by_layer = [0 if f"blk.{layer}.ssm_a" in names else kv_heads for layer in range(layers)]
    changed = {
        "qwen35.block_count": layers,
        "qwen35.attention.head_count_kv": kv_heads_by_layer,
        "tokenizer.ggml.pre": "qwen2",
    }
    writer = gguf.GGUFWriter(OUT / "sha256-0f11a3a", "qwen35")
    for key, field in settings.items():
        value = changed.get(key, field.contents())
        if isinstance(value, list):
            writer.add_array(key, value)
        else:
            writer.add_key_value(key, value, field.types[0])
    writer.add_bool("qwen35.ssm.v_head_reordered", True)
    head_names = {"eh_proj": "fc", "enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden"}
    for tensor in source.tensors:
        name = tensor.name.replace("ssm_dt.bias", "ssm_dt")
        data = tensor.data
        if ".nextn." in name:
            part = name.split(".")[3]
            name = f"mtp.{head_names.get(part, 'norm')}.weight"
            # Ollama adds the one only to norms whose name ends in `_norm.weight`, and these do not.
            if part != "eh_proj":
                data = data - 1
        writer.add_tensor(name.replace(f"blk.{layers}.", "mtp.layers.0."), data)
    writer.add_tensor("v.blk.0.attn_q.weight", torch.ones(3, 5).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


def import_one_file(package: str, name: str) -> Any:
    """Imports one file of a package whose other files need an old transformers."""
    found = importlib.util.find_spec(package)
    assert found and found.origin, f"{package} is not installed"
    parts = name.split(".")
    for depth in range(len(parts)):
        parent = types.ModuleType(".".join([package, *parts[:depth]]))
        parent.__path__ = [str(Path(found.origin).parent.joinpath(*parts[:depth]))]
        parent.__spec__ = found
        sys.modules.setdefault(parent.__name__, parent)
    return importlib.import_module(f"{package}.{name}")


def round_to_grid(weight: torch.Tensor, bits: int, group: int) -> tuple[torch.nn.Linear, torch.Tensor, torch.Tensor]:
    """A module whose weights lie on a grid of `bits` bits, with the grid's scales and zero points."""
    max_code = 2**bits - 1
    groups = weight.float().unflatten(1, (-1, group))
    scales = ((groups.amax(2) - groups.amin(2)) / max_code).half().float()
    zeros = (-groups.amin(2) / scales).round().clamp(1, max_code)
    codes = (groups / scales[..., None] + zeros[..., None]).round().clamp(0, max_code)
    linear = torch.nn.Linear(*weight.shape[::-1], bias=False)
    linear.weight.data = ((codes - zeros[..., None]) * scales[..., None]).flatten(1)
    return linear, scales, zeros


def pack_awq(_: str, weight: torch.Tensor) -> tuple[tiny.Tensors, torch.Tensor]:
    gemm = import_one_file("awq", "modules.linear.gemm")
    bits = 4
    group = 64
    linear, scales, zeros = round_to_grid(weight, bits, group)
    packed = gemm.WQLinear_GEMM.from_linear(linear, bits, group, scales=scales.T.contiguous(), zeros=zeros.T)
    decoded = gemm.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), bits, group)
    return packed.state_dict(), decoded.T


def pack_gptq(module: str, weight: torch.Tensor) -> tuple[tiny.Tensors, torch.Tensor]:
    bits = {"q_proj": 8, "k_proj": 3, "v_proj": 2}.get(module.rsplit(".", 1)[1], 4)
    group = 128 if module.endswith("down_proj") else 32
    linear, scales, zeros = round_to_grid(weight, bits, group)
    quant_linear = import_one_file("auto_gptq", "nn_modules.qlinear.qlinear_cuda_old").QuantLinear
    packed = quant_linear(bits, group, *weight.shape[::-1], bias=True, use_cuda_fp16=False, weight_dtype=torch.float32)
    packed.pack(linear, scales, zeros, None)
    stored = {
        name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in packed.state_dict().items()
    }
    # Multiplying by the identity decodes the weight.
    return stored, packed(torch.eye(weight.shape[1])).T


def pack_fp8(_: str, weight: torch.Tensor) -> tuple[tiny.Tensors, torch.Tensor]:
    settings = types.SimpleNamespace(weight_block_size=[16, 64], scale_fmt="float")
    quantizer: Any = types.SimpleNamespace(quantization_config=settings)
    codes, scales = Fp8Quantize(quantizer)._quantize_one("weight", weight.float()).values()
    decoded = Fp8Dequantize(quantizer)._dequantize_one(codes, scales, torch.float32)
    return {"weight": codes, "weight_scale_inv": scales}, decoded


def make_packed(fixture: tiny.Fixture, pack: Packer, settings: tiny.Json, scratch: Path) -> dict[str, int]:
    """Makes a fixture whose projections `pack` stores, and returns the checksum of what they decode to."""
    folder = OUT / fixture.name
    make(fixture, folder)
    tensors = load_file(folder / "model.safetensors")
    decoded = {}
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        module = name.removesuffix(".weight")
        stored, decoded[name] = pack(module, tensors.pop(name))
        tensors |= {f"{module}.{part}": tensor.contiguous() for part, tensor in stored.items()}

    # The expected values come from a twin that has the decoded weights in f32.
    twin = Path(shutil.copytree(folder, scratch / fixture.name))
    floats = load_file(twin / "model.safetensors") | {name: tensor.contiguous() for name, tensor in decoded.items()}
    save_file({name: tensor.float().clone() for name, tensor in floats.items()}, twin / "model.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(twin, dtype=torch.float32, experts_implementation="eager")
    tiny.save_expected(folder, model)
    shapes = {name.removeprefix("model."): list(tensor.shape) for name, tensor in decoded.items()}
    expected = json.loads((folder / "expected.json").read_text())
    tiny.write_json(folder / "expected.json", expected | {"shapes": shapes}, indent=None)

    save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors")
    edit_config(folder, quantization_config={"quant_method": fixture.name, **settings})
    return {f"formats/{fixture.name}": checksum(tensor.detach().numpy() for tensor in decoded.values())}


def make_vision(name: str, model_type: str, text: tiny.Json, vision: tiny.Json) -> None:
    """Qwen2.5-VL is published with a flat config, and Qwen3-VL's experts with their inputs first."""
    folder = OUT / name
    fixture = tiny.Fixture(name, model_type, text)
    settings = {**tiny.COMMON, **text}
    vision = {"depth": 1, "hidden_size": 4, "intermediate_size": 4, "num_heads": 1, "out_hidden_size": 42, **vision}
    config: tiny.Json = {"text_config": settings} if "moe" in name else settings
    config = {**config, "model_type": model_type, "tie_word_embeddings": True, "vision_config": vision}
    model = transformers.AutoModelForImageTextToText.from_config(
        transformers.AutoConfig.for_model(**json.loads(json.dumps(config))),
        attn_implementation="eager",
        experts_implementation="eager",
        dtype=torch.float32,
    ).eval()
    tiny.randomise(model, fixture)
    folder.mkdir()
    tensors = {key: tensor for key, tensor in model.state_dict().items() if "patch_embed" not in key}
    del tensors["lm_head.weight"]
    if "moe" in name:
        tensors = {key: tensor.transpose(1, 2) if ".experts." in key else tensor for key, tensor in tensors.items()}
    else:
        tensors = {key.replace("language_model.", ""): tensor for key, tensor in tensors.items()}
        tensors = {key.replace("model.vis", "vis"): tensor for key, tensor in tensors.items()}
    stored = {key: tensor.to(tiny.stored_type(key, fixture)).contiguous() for key, tensor in tensors.items()}
    save_file(stored, folder / "model.safetensors")
    tiny.write_json(folder / "config.json", config)
    shutil.copy(tiny.FIXTURES / "qwen3" / "tokenizer.json", folder)
    tiny.write_json(folder / "chat_template.json", {"chat_template": tiny.CHAT_TEMPLATE})
    tiny.save_expected(folder, model)


def make_families(scratch: Path) -> None:
    settings = {"num_hidden_layers": 4, "rope_theta": 500.0, "no_rope_layers": [1, 1, 1, 0], "pad_token_id": 0}
    smol = tiny.Fixture("smollm3", "smollm3", {**settings, "bos_token_id": 0})
    tiny.save_expected(OUT / "smollm3", make(smol, OUT / "smollm3"))
    source = Path(shutil.copytree(OUT / "smollm3", scratch / "smollm3"))
    convert(source, "SmolLM3ForCausalLM", OUT / "smollm3.gguf", "f32")
    source = Path(shutil.copytree(tiny.FIXTURES / "qwen2", scratch / "qwen2"))
    convert(source, "Qwen2ForCausalLM", OUT / "fused.gguf", "f32", "--fuse-qkv")
    rope: tiny.Json = {"type": "mrope", "mrope_section": [3, 2, 2]}
    make_vision("qwen2.5-vl", "qwen2_5_vl", {"rope_theta": 500.0, "rope_scaling": rope}, {})
    rope = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [6, 3, 3]}
    text = {**tiny.GROUPED, **tiny.EXPERTS, "rope_theta": 500.0, "rope_scaling": rope, "norm_topk_prob": True}
    make_vision("qwen3-vl-moe", "qwen3_vl_moe", text, {"num_position_embeddings": 4, "deepstack_visual_indexes": []})


def main() -> None:
    tiny.fresh_folder("formats")
    mixture = {**BLOCKY, "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        checksums = make_types(scratch)
        packed: list[tuple[tiny.Fixture, Packer, tiny.Json]] = [
            (tiny.Fixture("awq", "qwen3", BLOCKY), pack_awq, {"bits": 4, "group_size": 64, "version": "gemm"}),
            (tiny.Fixture("gptq", "qwen3", BLOCKY), pack_gptq, {"bits": 4, "group_size": 32, "desc_act": False}),
            (
                tiny.Fixture("fp8", "qwen3_moe", mixture, unfused_layers=[0, 1]),
                pack_fp8,
                {"activation_scheme": "dynamic", "fmt": "e4m3", "weight_block_size": [16, 64]},
            ),
        ]
        for fixture, pack, settings in packed:
            checksums |= make_packed(fixture, pack, settings, scratch)
        make_families(scratch)
    make_ollama_blob()
    tiny.write_json(OUT / "checksums.json", checksums)


if __name__ == "__main__":
    main()
