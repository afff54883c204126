"""Makes tests/fixtures/formats/compressed-tensors, in which each projection is stored in another way.

compressed-tensors 0.21 writes the tensors and decodes them, and transformers runs what it decoded.
"""

import tempfile
from pathlib import Path

import published_formats as formats
import tiny_checkpoints as tiny
import torch
from compressed_tensors.compressors import (
    FloatQuantizationCompressor,
    IntQuantizationCompressor,
    PackedQuantizationCompressor,
)
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams

PACKED = "pack-quantized"
INT = "int-quantized"
FLOAT = "float-quantized"
COMPRESSORS = {PACKED: PackedQuantizationCompressor, INT: IntQuantizationCompressor, FLOAT: FloatQuantizationCompressor}
FP8: tiny.Json = {"num_bits": 8, "type": "float"}
# The format and the settings of each projection of the first layer. The others get `DEFAULT_SCHEME`.
SCHEMES: dict[str, tuple[str, tiny.Json]] = {
    "0.self_attn.q_proj": (PACKED, {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False}),
    "0.self_attn.k_proj": (PACKED, {"num_bits": 3, "strategy": "group", "group_size": 32, "symmetric": False}),
    "0.self_attn.v_proj": (PACKED, {"num_bits": 8, "strategy": "channel"}),
    "0.self_attn.o_proj": (INT, {"num_bits": 8, "strategy": "channel"}),
    "0.mlp.gate_proj": (FLOAT, {**FP8, "strategy": "channel"}),
    "0.mlp.up_proj": (FLOAT, {**FP8, "strategy": "tensor"}),
    "0.mlp.down_proj": (FLOAT, {**FP8, "strategy": "block", "block_structure": [16, 64]}),
}
DEFAULT_SCHEME: tuple[str, tiny.Json] = (PACKED, {"num_bits": 4, "strategy": "group", "group_size": 64})


def block_ranges(weight: torch.Tensor, arguments: QuantizationArgs) -> tuple[torch.Tensor, torch.Tensor]:
    """The least and the greatest of the weights that share each scale."""
    if arguments.strategy == "tensor":
        return weight.min().reshape(1), weight.max().reshape(1)
    rows, columns = weight.shape
    height, width = arguments.block_structure or (1, arguments.group_size or columns)
    blocks = weight.reshape(rows // height, height, columns // width, width)
    return blocks.amin((1, 3)), blocks.amax((1, 3))


def pack(module: str, weight: torch.Tensor) -> tuple[tiny.Tensors, torch.Tensor]:
    """The tensors that store a module's weight, and the weight that they decode to."""
    storage_format, settings = SCHEMES.get(module.removeprefix("model.layers."), DEFAULT_SCHEME)
    arguments = QuantizationArgs(**settings)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    scales, zero_points = calculate_qparams(*block_ranges(weight.float(), arguments), arguments)
    state = {"weight": weight.float(), "weight_scale": scales.bfloat16().float(), "weight_zero_point": zero_points}
    stored = COMPRESSORS[storage_format].compress(state, scheme)
    decoded = COMPRESSORS[storage_format].decompress(stored, scheme)["weight"]
    stored["weight_scale"] = stored["weight_scale"].bfloat16()
    if storage_format == FLOAT:
        stored["input_scale"] = torch.ones(1)
    return stored, decoded


def main() -> None:
    groups = {}
    for index, (module, (storage_format, weights)) in enumerate((SCHEMES | {"_proj": DEFAULT_SCHEME}).items()):
        groups[f"group_{index}"] = {"targets": [f"re:.*{module}"], "format": storage_format, "weights": weights}
    settings = {"format": "mixed-precision", "quantization_status": "compressed", "config_groups": groups}
    with tempfile.TemporaryDirectory() as scratch:
        fixture = tiny.Fixture("compressed-tensors", "qwen3", formats.BLOCKY)
        formats.make_packed(fixture, pack, settings, Path(scratch))


if __name__ == "__main__":
    main()
