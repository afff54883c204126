"""Makes the tiny checkpoints and adapters in tests/fixtures, with what transformers and peft predict.

They are built so that mistakes show: norms and biases are random, no vector size divides the
widths, decays are slow, and each checkpoint is saved in another of the published layouts.
"""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
Tensors = dict[str, torch.Tensor]
Json = dict[str, Any]

VOCAB_SIZE = 357  # More logits than the tokenizer has ids.
REFERENCE_TOKENS = 150  # The length of the text whose log-probabilities are recorded.
# This is the pattern by which Qwen's tokenizer splits a text into words.
SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CORPUS = (
    "Read the text, then answer the question about it.\n\nText:\nThe lamp arrived in pieces.  \n\n"
    "Question: Is that right? Reply Yes or No.\nYes\nNo\nThe answer is \"Yes\". We'll see, it's there.\n"
)
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content | trim + '<|im_end|>\\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\\n<think>\\n' }}"
    "{% if enable_thinking is false %}{{ '</think>\\n' }}{% endif %}"
)

COMMON: Json = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 42,
    "intermediate_size": 75,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-3,
    "hidden_act": "silu",
    "eos_token_id": 0,
    "tie_word_embeddings": True,
}
GROUPED: Json = {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 24}
EXPERTS: Json = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 19}
HYBRID: Json = {
    **GROUPED,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 18,
    "linear_conv_kernel_dim": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 300.0,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [1, 1, 1],
    },
}


@dataclass
class Fixture:
    """A tiny model, and the layout in which it is saved."""

    name: str
    model_type: str
    # These add to `COMMON`, or override it.
    settings: Json
    dtype: torch.dtype = torch.bfloat16
    # Whether it is saved as the text part of a vision model.
    nested: bool = False
    # The names of its files, if it has an index.
    shards: list[str] = field(default_factory=list)
    # The layers in which each expert has tensors of its own, where the others have one stack.
    unfused_layers: list[int] = field(default_factory=list)

    @property
    def config(self) -> Json:
        return {**COMMON, **self.settings, "model_type": self.model_type}


CHECKPOINTS = [
    Fixture(
        "llama",
        "llama",
        {"rope_theta": 500.0, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False},
        dtype=torch.float32,
    ),
    Fixture(
        "qwen2",
        "qwen2",
        {
            "rope_theta": 500.0,
            "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512},
            "sliding_window": 8,
            "use_sliding_window": False,
        },
        dtype=torch.float16,
        shards=["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"],
    ),
    Fixture("qwen3", "qwen3", {**GROUPED, "rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}),
    Fixture(
        "qwen3-moe",
        "qwen3_moe",
        {**GROUPED, **EXPERTS, "num_hidden_layers": 3, "mlp_only_layers": [1], "norm_topk_prob": False},
        unfused_layers=[0, 2],
    ),
    Fixture(
        "qwen3.5",
        "qwen3_5_text",
        {**HYBRID, "num_hidden_layers": 4, "full_attention_interval": 4},
        nested=True,
        shards=["model.safetensors-00001-of-00001.safetensors"],
    ),
    Fixture(
        "qwen3.5-moe",
        "qwen3_5_moe_text",
        {
            **HYBRID,
            **EXPERTS,
            "num_hidden_layers": 3,
            "layer_types": ["linear_attention", "full_attention", "linear_attention"],
            "shared_expert_intermediate_size": 23,
            "tie_word_embeddings": False,
        },
        unfused_layers=[1],
    ),
]


def write_json(path: Path, value: object, indent: int | None = 1) -> None:
    path.write_text(json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def fresh_folder(name: str) -> Path:
    folder = FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def make_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=345,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def save_text_files(folder: Path, tokenizer: Tokenizer) -> None:
    """The chat template is missing, in the tokenizer's config, or in a file of its own."""
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings: Json = {"eos_token": "<|im_end|>"}
    if folder.name == "qwen2":
        settings["chat_template"] = CHAT_TEMPLATE
        write_json(folder / "generation_config.json", {"eos_token_id": [0, 1], "temperature": 0.7})
    elif folder.name != "llama":
        (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    write_json(folder / "tokenizer_config.json", settings)


def stored_type(name: str, fixture: Fixture) -> torch.dtype:
    """A few tensors stay in f32, so that each checkpoint mixes types."""
    stays_f32 = name.endswith(("A_log", "linear_attn.norm.weight", "layers.0.mlp.up_proj.weight"))
    return torch.float32 if stays_f32 else fixture.dtype


def build(config: Json) -> Any:
    config = json.loads(json.dumps(config))  # transformers changes what it is given.
    return transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config),
        attn_implementation="eager",
        experts_implementation="eager",
        dtype=torch.float32,
    ).eval()


def randomise(model: Any, fixture: Fixture) -> None:
    """Draws every weight, and rounds it to the type in which it will be saved."""
    for name, weight in model.named_parameters():
        noise = torch.randn_like(weight)
        if name.endswith("A_log"):
            values = torch.empty_like(weight).uniform_(0.01, 0.3).log()
        elif "norm" in name:
            values = weight + 0.3 * noise
        elif weight.ndim == 1:
            values = 0.3 * noise
        else:
            values = 1.5 * noise / weight.shape[-1] ** 0.5
        weight.data = values.to(stored_type(name, fixture)).float()


def unfuse_experts(tensors: Tensors, layer: int) -> None:
    """Replaces a layer's stacks of experts by one tensor for each expert and projection."""
    prefix = f"model.layers.{layer}.mlp.experts"
    gates, ups = tensors.pop(f"{prefix}.gate_up_proj").chunk(2, dim=1)
    downs = tensors.pop(f"{prefix}.down_proj")
    for projection, stack in {"gate": gates, "up": ups, "down": downs}.items():
        for expert, weight in enumerate(stack):
            tensors[f"{prefix}.{expert}.{projection}_proj.weight"] = weight.clone()


def published_tensors(model: Any, fixture: Fixture) -> Tensors:
    """The model's tensors, with the names and types of the fixture's layout."""
    tensors = {}
    for name, weight in model.state_dict().items():
        dtype = stored_type(name, fixture) if weight.is_floating_point() else weight.dtype
        tensors[name] = weight.to(dtype).clone()
    # A tied model may still store its head, and qwen2 stands for those that do.
    if fixture.config["tie_word_embeddings"] and fixture.name != "qwen2":
        del tensors["lm_head.weight"]
    for layer in fixture.unfused_layers:
        unfuse_experts(tensors, layer)
    if fixture.nested:
        tensors = {name.replace("model.", "model.language_model.", 1): tensor for name, tensor in tensors.items()}
        tensors["model.visual.merger.linear_fc1.weight"] = torch.ones(3, 5)
    return tensors


def save_checkpoint(folder: Path, fixture: Fixture, tensors: Tensors) -> None:
    config = fixture.config
    if fixture.nested:
        config = {
            "model_type": fixture.model_type.removesuffix("_text"),
            "text_config": config,
            "tie_word_embeddings": config["tie_word_embeddings"],
        }
    write_json(folder / "config.json", config)
    shards = fixture.shards or ["model.safetensors"]
    shard_of = {name: shards[index % len(shards)] for index, name in enumerate(tensors)}
    for shard in shards:
        save_file({name: tensor for name, tensor in tensors.items() if shard_of[name] == shard}, folder / shard)
    if fixture.shards:
        write_json(folder / "model.safetensors.index.json", {"weight_map": shard_of})


def rounded(values: torch.Tensor) -> list[float]:
    return [round(value, 6) for value in values.tolist()]


def random_tokens() -> torch.Tensor:
    return torch.randint(VOCAB_SIZE, (REFERENCE_TOKENS,))


def write_expected(folder: Path, tokens: torch.Tensor, logits: torch.Tensor) -> None:
    """Records the log-probability of each next token, and of the whole vocabulary after the last."""
    log_probs = logits.log_softmax(-1)
    of_next_tokens = log_probs[:-1].gather(1, tokens[1:, None])[:, 0]
    expected = {"tokens": tokens.tolist(), "next": rounded(of_next_tokens), "last": rounded(log_probs[-1])}
    write_json(folder / "expected.json", expected, indent=None)


@torch.no_grad()
def save_expected(folder: Path, model: Any, tokens: torch.Tensor | None = None) -> None:
    """Records what a model of transformers predicts for one unpadded sequence."""
    if tokens is None:
        tokens = random_tokens()
    write_expected(folder, tokens, model(tokens[None], use_cache=False).logits[0])


def save_adapter(name: str, model: Any, config: peft.LoraConfig, rename: Callable[[str], str]) -> None:
    folder = fresh_folder(name)
    adapted = peft.get_peft_model(model, config).eval()
    for parameter, weight in adapted.named_parameters():
        if "lora_" in parameter:
            weight.data = 0.05 * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    (folder / "README.md").unlink()
    weights = folder / "adapter_model.safetensors"
    save_file({rename(key): tensor.clone() for key, tensor in load_file(weights).items()}, weights)
    save_expected(folder, adapted)


def main() -> None:
    tokenizer = make_tokenizer()
    built = {}
    for seed, fixture in enumerate(CHECKPOINTS):
        torch.manual_seed(seed)
        model = build(fixture.config)
        built[fixture.name] = model
        randomise(model, fixture)
        folder = fresh_folder(fixture.name)
        save_checkpoint(folder, fixture, published_tensors(model, fixture))
        save_text_files(folder, tokenizer)
        save_expected(folder, model)

    uneven = peft.LoraConfig(
        r=3,
        lora_alpha=7,
        target_modules="all-linear",
        rank_pattern={"v_proj": 5},
        alpha_pattern={"model.layers.1.mlp.up_proj": 20},
    )
    save_adapter("qwen2-lora", built["qwen2"], uneven, lambda key: key)
    stabilised = peft.LoraConfig(r=4, lora_alpha=6, use_rslora=True, target_modules="all-linear")
    save_adapter(
        "qwen3.5-lora", built["qwen3.5"], stabilised, lambda key: key.replace(".layers.", ".language_model.layers.")
    )


if __name__ == "__main__":
    main()
