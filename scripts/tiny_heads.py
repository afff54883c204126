"""Makes the MTP fixtures in tests/fixtures, with the draft logits that they must give.

`qwen3.5-mtp` is a tiny hybrid, trained with its head on a small grammar, so that drafts are both
accepted and rejected. `qwen3.5-moe-head` is a random mixture head for `qwen3.5-moe`, in a file of its
own. The head here is written from its definition, and is checked against transformers at depth 1.
"""

import random
from typing import Any

import torch
from safetensors.torch import save_file
from tiny_checkpoints import (
    CHECKPOINTS,
    HYBRID,
    Fixture,
    Tensors,
    build,
    fresh_folder,
    make_tokenizer,
    published_tensors,
    randomise,
    rounded,
    save_checkpoint,
    save_text_files,
    write_json,
)
from torch.nn.functional import cross_entropy, linear, silu
from transformers.modeling_layers import MtpModel

TRAINED = Fixture(
    "qwen3.5-mtp",
    "qwen3_5_text",
    {**HYBRID, "num_hidden_layers": 2, "full_attention_interval": 2, "mtp_num_hidden_layers": 1},
    nested=True,
)
GRAMMAR = [
    ["The ", "That ", "One "],
    ["lamp ", "text ", "question ", "answer ", "reply "],
    ["arrived ", "is right ", "is there ", "is in pieces "],
    ["today. ", "again. ", "at last. ", "at noon. "],
]
# Each part of a head, with its name in transformers.
PARTS = {
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "fc": "eh_proj",
    "norm": "post_norm",
    "layers.0": "mtp_block",
}
DRAFT_DEPTH = 3
DRAFT_PROMPT_TOKENS = 70
TRAINING_STEPS = 250
BATCH_SIZE = 8
SEQUENCE_TOKENS = 64


class Head:
    """An MTP head for `model`. It shares its weights with transformers' head, `self.reference`."""

    def __init__(self, model: Any) -> None:
        model.config.num_mtp_layers = 1
        model.config.mtp_layer_types = ["full_attention"]
        # transformers takes the kind of its norms from the last layer, which must be one of attention.
        layers = model.model.layers
        model.model.layers = layers[: model.config.layer_types.index("full_attention") + 1]
        self.reference = MtpModel(model, 1).eval()
        model.model.layers = layers
        self.model = model
        self.layer = self.reference.layers[0]
        self.weights: Tensors = {
            f"{ours}.{name}": weight
            for ours, theirs in PARTS.items()
            for name, weight in getattr(self.layer, theirs).named_parameters()
        }

    def norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        mean_square = x.square().mean(-1, keepdim=True) + self.model.config.rms_norm_eps
        return (1 + self.weights[f"{name}.weight"]) * x / mean_square.sqrt()

    def project(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return linear(x, self.weights[f"{name}.weight"])

    def rope(self, x: torch.Tensor) -> torch.Tensor:
        # RoPE turns only the first quarter of each head.
        pairs = x.shape[-1] // 4 // 2
        base = self.model.config.rope_parameters["rope_theta"]
        positions = torch.arange(x.shape[1])
        frequencies = base ** (-torch.arange(pairs) / pairs)
        angles = (positions[:, None] * frequencies)[:, None]
        a = x[..., :pairs]
        b = x[..., pairs : 2 * pairs]
        rest = x[..., 2 * pairs :]
        return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin(), rest], -1)

    def attention(self, name: str, x: torch.Tensor) -> torch.Tensor:
        head_size = self.model.config.head_dim
        query, gate = self.project(f"{name}.q_proj", x).unflatten(-1, (-1, 2 * head_size)).chunk(2, -1)
        key = self.project(f"{name}.k_proj", x).unflatten(-1, (-1, head_size))
        value = self.project(f"{name}.v_proj", x).unflatten(-1, (-1, head_size))
        query = self.rope(self.norm(f"{name}.q_norm", query))
        key = self.rope(self.norm(f"{name}.k_norm", key))

        queries_per_kv_head = query.shape[2] // key.shape[2]
        key = key.repeat_interleave(queries_per_kv_head, 2)
        value = value.repeat_interleave(queries_per_kv_head, 2)
        scores = torch.einsum("bqhd,bkhd->bhqk", query, key) / head_size**0.5
        causal_mask = torch.full(scores.shape[-2:], -torch.inf).triu(1)
        attended = torch.einsum("bhqk,bkhd->bqhd", (scores + causal_mask).softmax(-1), value)
        return self.project(f"{name}.o_proj", (attended * gate.sigmoid()).flatten(2))

    def mlp(self, name: str, x: torch.Tensor) -> torch.Tensor:
        if f"{name}.gate_proj.weight" not in self.weights:
            return self.mixture(name, x)
        gated = silu(self.project(f"{name}.gate_proj", x)) * self.project(f"{name}.up_proj", x)
        return self.project(f"{name}.down_proj", gated)

    def mixture(self, name: str, x: torch.Tensor) -> torch.Tensor:
        """Runs every expert, and gives a weight of zero to those that the router does not choose."""
        routing = self.project(f"{name}.gate", x).softmax(-1)
        lowest_chosen = routing.topk(self.model.config.num_experts_per_tok).values[..., -1:]
        routing = routing * (routing >= lowest_chosen)
        routing = routing / routing.sum(-1, keepdim=True)

        gates, ups = torch.einsum("btd,ewd->btew", x, self.weights[f"{name}.experts.gate_up_proj"]).chunk(2, -1)
        gated = silu(gates) * ups * routing[..., None]
        routed = torch.einsum("btew,edw->btd", gated, self.weights[f"{name}.experts.down_proj"])
        shared_gate = self.project(f"{name}.shared_expert_gate", x).sigmoid()
        return routed + shared_gate * self.mlp(f"{name}.shared_expert", x)

    def __call__(self, hidden: torch.Tensor, next_tokens: torch.Tensor) -> torch.Tensor:
        embedded = self.norm("pre_fc_norm_embedding", self.model.get_input_embeddings()(next_tokens))
        x = self.project("fc", torch.cat([embedded, self.norm("pre_fc_norm_hidden", hidden)], -1))
        x = x + self.attention("layers.0.self_attn", self.norm("layers.0.input_layernorm", x))
        x = x + self.mlp("layers.0.mlp", self.norm("layers.0.post_attention_layernorm", x))
        return self.norm("norm", x)

    def tensors(self, prefix: str) -> Tensors:
        return {prefix + name: weight.detach().bfloat16() for name, weight in self.weights.items()}


def train(head: Head, text: torch.Tensor) -> None:
    """Trains the model on the next token, and its head on the one after."""
    model = head.model
    weights = [*model.parameters(), *head.weights.values()]
    optimiser = torch.optim.AdamW(weights, lr=6e-3)
    windows = text.unfold(0, SEQUENCE_TOKENS, 1)
    for _ in range(TRAINING_STEPS):
        tokens = windows[torch.randint(len(windows), (BATCH_SIZE,))]
        hidden = model.model(tokens, use_cache=False).last_hidden_state
        drafted = head(hidden[:, :-2], tokens[:, 1:-1])
        loss = cross_entropy(model.lm_head(hidden[:, :-1]).mT, tokens[:, 1:])
        head_loss = cross_entropy(model.lm_head(drafted).mT, tokens[:, 2:])
        (loss + head_loss).backward()
        optimiser.step()
        optimiser.zero_grad()
    print(f"loss {loss.item():.2f}")
    for weight in weights:
        weight.data = weight.data.bfloat16().float()


def drafts_record(prompt: list[int], logits_by_depth: list[torch.Tensor]) -> dict[str, object]:
    """The contents of a `drafts.json`."""
    return {
        "tokens": prompt,
        "guesses": [int(logits.argmax()) for logits in logits_by_depth],
        "logits": [rounded(logits) for logits in logits_by_depth],
    }


@torch.no_grad()
def drafts(head: Head, prompt: list[int]) -> dict[str, object]:
    """A chain of greedy drafts after `prompt`, whose last token the model has not read."""
    hidden = head.model.model(torch.tensor([prompt[:-1]]), use_cache=False).last_hidden_state
    next_tokens = torch.tensor([prompt[1:]])
    positions = torch.arange(1, len(prompt))[None]
    by_transformers = head.reference.forward_layer(0, hidden, positions, None, input_ids=next_tokens)
    torch.testing.assert_close(head(hidden, next_tokens), by_transformers, atol=1e-4, rtol=0)

    logits_by_depth = []
    for depth in range(DRAFT_DEPTH):
        rows = by_transformers if depth == 0 else head(hidden, next_tokens)
        last_row = rows[:, -1:]
        logits = head.model.lm_head(last_row)[0, 0]
        logits_by_depth.append(logits)
        hidden = torch.cat([hidden, last_row], 1)
        next_tokens = torch.cat([next_tokens, logits.argmax().view(1, 1)], 1)
    return drafts_record(prompt, logits_by_depth)


def make_trained(tokenizer: Any, text: list[int]) -> None:
    torch.manual_seed(0)
    head = Head(build(TRAINED.config))
    randomise(head.model, TRAINED)
    randomise(head.layer, TRAINED)
    train(head, torch.tensor(text))
    folder = fresh_folder(TRAINED.name)
    save_checkpoint(folder, TRAINED, published_tensors(head.model, TRAINED) | head.tensors("mtp."))
    save_text_files(folder, tokenizer)
    write_json(folder / "drafts.json", drafts(head, text[:DRAFT_PROMPT_TOKENS]), indent=None)


def make_mixture_head(text: list[int]) -> None:
    # A fixture's seed is its index, so this draws the weights of `qwen3.5-moe` again.
    index = [fixture.name for fixture in CHECKPOINTS].index("qwen3.5-moe")
    torch.manual_seed(index)
    model = build(CHECKPOINTS[index].config)
    randomise(model, CHECKPOINTS[index])
    head = Head(model)
    randomise(head.layer, TRAINED)
    for name, weight in head.weights.items():
        # A file of its own must have its norms around zero, or it is taken for a converted one.
        offset = 1.0 if "norm" in name else 0.0
        weight.data = (weight.data - offset).bfloat16().float()
    folder = fresh_folder("qwen3.5-moe-head")
    save_file(head.tensors(""), folder / "head.safetensors")
    write_json(folder / "drafts.json", drafts(head, text[:DRAFT_PROMPT_TOKENS]), indent=None)


def random_sentence() -> str:
    return "".join(random.choice(words) for words in GRAMMAR)


def main() -> None:
    random.seed(0)
    tokenizer = make_tokenizer()
    text = tokenizer.encode("".join(random_sentence() for _ in range(2000))).ids
    make_trained(tokenizer, text)
    make_mixture_head(text)


if __name__ == "__main__":
    main()
