"""Makes the tiny checkpoints of Qwen3-Next and Qwen4 in tests/fixtures, with what transformers predicts.

Usage: qwen4_checkpoints.py CONVERT_HF_TO_GGUF_PY

Their indexers drop most of a text, and the text has end tokens at the edges of the tests' chunks.
`qwen3-next` and `qwen4-exp` have MTP heads, and come in the forms of llama.cpp and MLX too.
"""

import json
import shutil
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import tiny_checkpoints as tiny
import tiny_heads
import torch
from gguf_fixtures import convert
from safetensors.torch import load_file, save_file
from transformers.modeling_layers import MtpModel

NGRAM_TABLE = "ple_embedding.ngram_embedding"
END_TOKEN = 5
MIXTURE = {**tiny.EXPERTS, "shared_expert_intermediate_size": 23, "tie_word_embeddings": False}
QWEN4 = {
    **tiny.HYBRID,
    **{"hc_count": 3, "hc_lowrank": 11, "eos_token_id": END_TOKEN},
    **{"indexer_n_heads": 3, "indexer_kv_heads": 1, "indexer_head_dim": 20},
    **{"indexer_budget": 24, "indexer_compress_ratio": 4},
}
NGRAMS = {"ngram_size": 3, "heads_per_ngram": 2, "ngram_vocab_size_base": 30, "split_ngram_parts": 4}
NEXT = tiny.Fixture(
    "qwen3-next",
    "qwen3_next",
    {
        **tiny.HYBRID,
        **MIXTURE,
        "layer_types": ["linear_attention", "full_attention"],
        "rope_parameters": {"rope_type": "default", "rope_theta": 300.0, "partial_rotary_factor": 0.25},
    },
    unfused_layers=[0, 1],
)
DENSE = tiny.Fixture("qwen4", "qwen4_text", {**QWEN4, "full_attention_interval": 2}, nested=True)
SPARSE = tiny.Fixture(
    "qwen4-moe",
    "qwen4_moe_text",
    {
        **QWEN4,
        **MIXTURE,
        **NGRAMS,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "indexed_attention", "linear_attention"],
        **{"indexer_compress_ratio": 3, "norm_topk_prob": False, "output_gate_type": "sigmoid"},
        **{"ple_layer_ids": [1, 3], "ple_embed_dim": 30, "ple_conv_kernel_size": 3, "ngram_size": 4, "seed": 7},
    },
)
# MLX quantizes rows of 32.
PREVIEW = tiny.Fixture(
    "qwen4-exp",
    "qwen4_moe_text",
    {
        **QWEN4,
        **MIXTURE,
        **NGRAMS,
        **{"hidden_size": 32, "hc_count": 4, "output_gate_type": "sigmoid", "mtp_num_hidden_layers": 1},
        **{"layer_types": ["linear_attention", "full_attention"], "ple_layer_ids": [1], "ple_embed_dim": 128},
        "ple_conv_kernel_size": 4,
    },
)
# Each part of Qwen4's head, with its name in transformers.
HEAD_PARTS = {
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "fc_embedding": "e_proj",
    "fc_hidden": "h_proj",
    "hyper_connection_mixer": "hyper_connection_mixer",
    "layers.0": "mtp_block",
}


def break_ties_by_position() -> None:
    """transformers has this order, but by default leaves ties to `topk`."""
    for family in ("qwen4", "qwen4_moe"):
        module: Any = import_module(f"transformers.models.{family}.modeling_{family}")
        module.select_topk_indices = partial(module.select_topk_indices, deterministic=True)


def random_text() -> torch.Tensor:
    tokens = tiny.random_tokens()
    tokens[[1, 20, 21, 23, 60, 90, 120, 147]] = END_TOKEN
    return tokens


def sharded(tensors: tiny.Tensors, parts: int) -> tiny.Tensors:
    """Splits each n-gram table into `parts` tensors, as it is published."""
    tables = [name for name in tensors if name.endswith(f"{NGRAM_TABLE}.weight")]
    for name in tables:
        for index, shard in enumerate(tensors.pop(name).chunk(parts)):
            tensors[name.replace(".weight", f".shard_{index}.weight")] = shard.clone()
    return tensors


def qwen3_next_head(model: Any, tokens: list[int]) -> tuple[tiny.Tensors, dict[str, object]]:
    head = tiny_heads.Head(model)
    tiny.randomise(head.layer, NEXT)
    return head.tensors("mtp."), tiny_heads.drafts(head, tokens)


@torch.no_grad()
def qwen4_head(model: Any, tokens: list[int]) -> tuple[tiny.Tensors, dict[str, object]]:
    """transformers drafts once. As in llama.cpp, a deeper draft reads the streams that the block gave."""
    reference = MtpModel(model, 1).eval()
    layer = reference.layers[0]
    tiny.randomise(layer, PREVIEW)
    # The hooks record the residual streams that the last layer and the head's block put out.
    streams = []
    for block in (model.model.layers[-1], layer.mtp_block):
        block.register_forward_hook(lambda _module, _inputs, output: streams.append(output))
    model.model(torch.tensor([tokens[:-1]]), use_cache=False)
    hidden = streams[-1]
    next_tokens = torch.tensor([tokens[1:]])
    logits_by_depth = []
    for _ in range(tiny_heads.DRAFT_DEPTH):
        positions = torch.arange(1, next_tokens.shape[1] + 1)[None]
        rows = reference.forward_layer(0, hidden, positions, None, input_ids=next_tokens)
        logits = model.lm_head(rows)[0, -1]
        logits_by_depth.append(logits)
        hidden = torch.cat([hidden, streams[-1][:, -1:]], 1)
        next_tokens = torch.cat([next_tokens, logits.argmax().view(1, 1)], 1)
    tensors = {
        f"mtp.{ours}.{name}": weight.bfloat16()
        for ours, theirs in HEAD_PARTS.items()
        for name, weight in getattr(layer, theirs).named_parameters()
    }
    return tensors, tiny_heads.drafts_record(tokens, logits_by_depth)


def make(fixture: tiny.Fixture) -> Any:
    model = tiny.build(fixture.config)
    folder = tiny.fresh_folder(fixture.name)
    tiny.randomise(model, fixture)
    tensors = sharded(tiny.published_tensors(model, fixture), NGRAMS["split_ngram_parts"])
    if fixture is SPARSE:
        # The integer buffers follow from the config, and some converters leave them out. Here one layer keeps its own.
        tensors = {
            name: tensor for name, tensor in tensors.items() if tensor.is_floating_point() or ".layers.0." in name
        }
    tiny.save_expected(folder, model, random_text())
    if fixture in (NEXT, PREVIEW):
        make_head = qwen3_next_head if fixture is NEXT else qwen4_head
        prompt = random_text()[: tiny_heads.DRAFT_PROMPT_TOKENS].tolist()
        head, drafts = make_head(model, prompt)
        tensors |= head
        tiny.write_json(folder / "drafts.json", drafts, indent=None)
    tiny.save_checkpoint(folder, fixture, tensors)
    tiny.save_text_files(folder, tiny.make_tokenizer())
    return model


def to_gguf(name: str, architecture: str, out: str, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(shutil.copytree(tiny.FIXTURES / name, Path(scratch) / name))
        convert(source, architecture, tiny.FIXTURES / name / out, "bf16", *flags)


def copy_preview_without_head(folder: Path) -> tiny.Tensors:
    """Copies the preview's config and tokenizer to `folder`, and returns its tensors but the head's."""
    tensors = load_file(tiny.FIXTURES / PREVIEW.name / "model.safetensors")
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(tiny.FIXTURES / PREVIEW.name / name, folder)
    return {name: tensor for name, tensor in tensors.items() if not name.startswith("mtp.")}


def to_fp8_table(model: Any) -> None:
    folder = tiny.fresh_folder("qwen4-exp/fp8-table")
    scale = torch.tensor([0.003])
    tensors = copy_preview_without_head(folder)
    for name, tensor in tensors.items():
        if NGRAM_TABLE in name:
            tensors[name] = (tensor / scale).to(torch.float8_e4m3fn)
    save_file(tensors | {f"model.layers.0.ple.{NGRAM_TABLE}.weight_scale": scale}, folder / "model.safetensors")
    # The model gets the same rounding before it gives the expected values.
    table = model.model.layers[0].ple.ple_embedding.ngram_embedding.weight
    table.data = (table.data.bfloat16() / scale).to(torch.float8_e4m3fn).float() * scale
    tiny.save_expected(folder, model, random_text())


def to_mlx() -> None:
    # The scripts that share this one's settings need no MLX.
    import mlx.core as mx
    import mlx.nn as nn
    from mlx.utils import tree_flatten
    from mlx_vlm.models import qwen4_moe_text

    folder = tiny.fresh_folder("qwen4-exp/mlx")
    weights = {}
    for name, tensor in copy_preview_without_head(folder).items():
        if tensor.is_floating_point():
            weights[name] = mx.array(tensor.float().numpy()).astype(mx.bfloat16)
        else:
            weights[name] = mx.array(tensor.numpy())
    config = qwen4_moe_text.ModelConfig.from_dict(json.loads((folder / "config.json").read_text()))
    model = qwen4_moe_text.Model(config)
    model.load_weights(list(model.sanitize(weights).items()))
    group_size = 32
    bits = 4

    def can_quantize(_path: str, module: Any) -> bool:
        return hasattr(module, "to_quantized") and module.weight.shape[-1] % group_size == 0

    nn.quantize(model, group_size, bits, class_predicate=can_quantize)
    mx.save_safetensors(str(folder / "model.safetensors"), dict(tree_flatten(model.parameters())))
    model.set_dtype(mx.float32)

    # MLX leaves ties between groups to chance, so its text stays within the indexer's budget.
    tokens = random_text()[: QWEN4["indexer_budget"]]
    logits = model.language_model(mx.array(tokens[None].numpy())).logits
    tiny.write_expected(folder, tokens, torch.from_numpy(np.array(logits))[0])


def main() -> None:
    break_ties_by_position()
    models = {}
    for seed, fixture in enumerate([NEXT, DENSE, SPARSE, PREVIEW]):
        torch.manual_seed(seed)
        models[fixture.name] = make(fixture)
    to_gguf(NEXT.name, "Qwen3NextForCausalLM", "model.gguf")
    to_gguf(PREVIEW.name, "Qwen4ExpForCausalLM", "model.gguf", "--no-mtp")
    to_gguf(PREVIEW.name, "Qwen4ExpForCausalLM", "mtp-model.gguf", "--mtp")
    to_fp8_table(models[PREVIEW.name])
    to_mlx()


if __name__ == "__main__":
    main()
