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


class Head:
    def __init__(self, model: Any) -> None:
        model.config.num_mtp_layers, model.config.mtp_layer_types = 1, ["full_attention"]
        # transformers takes the kind of its norms from the last layer, which must be one of attention.
        layers = model.model.layers
        model.model.layers = layers[: model.config.layer_types.index("full_attention") + 1]
        self.model, self.reference = model, MtpModel(model, 1).eval()
        model.model.layers = layers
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

    def turn(self, x: torch.Tensor) -> torch.Tensor:
        pairs, base = x.shape[-1] // 8, self.model.config.rope_parameters["rope_theta"]
        angles = (torch.arange(x.shape[1])[:, None] * base ** (-torch.arange(pairs) / pairs))[:, None]
        a, b, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
        return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin(), rest], -1)

    def attention(self, name: str, x: torch.Tensor) -> torch.Tensor:
        size = self.model.config.head_dim
        query, gate = self.project(f"{name}.q_proj", x).unflatten(-1, (-1, 2 * size)).chunk(2, -1)
        key, value = (self.project(f"{name}.{part}_proj", x).unflatten(-1, (-1, size)) for part in "kv")
        query, key = self.turn(self.norm(f"{name}.q_norm", query)), self.turn(self.norm(f"{name}.k_norm", key))
        key, value = (one.repeat_interleave(query.shape[2] // one.shape[2], 2) for one in (key, value))
        scores = torch.einsum("bqhd,bkhd->bhqk", query, key) / size**0.5
        scores = scores + torch.full(scores.shape[-2:], -torch.inf).triu(1)
        mixed = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), value)
        return self.project(f"{name}.o_proj", (mixed * gate.sigmoid()).flatten(2))

    def mlp(self, name: str, x: torch.Tensor) -> torch.Tensor:
        if f"{name}.gate_proj.weight" in self.weights:
            wide = silu(self.project(f"{name}.gate_proj", x)) * self.project(f"{name}.up_proj", x)
            return self.project(f"{name}.down_proj", wide)
        shares = self.project(f"{name}.gate", x).softmax(-1)
        shares = shares * (shares >= shares.topk(self.model.config.num_experts_per_tok).values[..., -1:])
        gates, ups = torch.einsum("btd,ewd->btew", x, self.weights[f"{name}.experts.gate_up_proj"]).chunk(2, -1)
        wide = silu(gates) * ups * (shares / shares.sum(-1, keepdim=True))[..., None]
        routed = torch.einsum("btew,edw->btd", wide, self.weights[f"{name}.experts.down_proj"])
        return routed + self.project(f"{name}.shared_expert_gate", x).sigmoid() * self.mlp(f"{name}.shared_expert", x)

    def __call__(self, hidden: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
        embedded = self.norm("pre_fc_norm_embedding", self.model.get_input_embeddings()(following))
        x = self.project("fc", torch.cat([embedded, self.norm("pre_fc_norm_hidden", hidden)], -1))
        x = x + self.attention("layers.0.self_attn", self.norm("layers.0.input_layernorm", x))
        x = x + self.mlp("layers.0.mlp", self.norm("layers.0.post_attention_layernorm", x))
        return self.norm("norm", x)

    def tensors(self, prefix: str) -> Tensors:
        return {prefix + name: weight.detach().bfloat16() for name, weight in self.weights.items()}


def train(head: Head, text: torch.Tensor) -> None:
    model, weights = head.model, [*head.model.parameters(), *head.weights.values()]
    optimiser = torch.optim.AdamW(weights, lr=6e-3)
    for _ in range(250):
        tokens = text.unfold(0, 64, 1)[torch.randint(len(text) - 63, (8,))]
        hidden = model.model(tokens, use_cache=False).last_hidden_state
        drafted = head(hidden[:, :-2], tokens[:, 1:-1])
        loss = cross_entropy(model.lm_head(hidden[:, :-1]).mT, tokens[:, 1:])
        (loss + cross_entropy(model.lm_head(drafted).mT, tokens[:, 2:])).backward()
        optimiser.step()
        optimiser.zero_grad()
    print(f"loss {loss.item():.2f}")
    for weight in weights:
        weight.data = weight.data.bfloat16().float()


@torch.no_grad()
def drafts(head: Head, tokens: list[int]) -> dict[str, object]:
    """Three chained drafts after `tokens`, whose last the trunk has not read."""
    hidden = head.model.model(torch.tensor([tokens[:-1]]), use_cache=False).last_hidden_state
    following, logits = torch.tensor([tokens[1:]]), []
    first = head.reference.forward_layer(0, hidden, torch.arange(1, len(tokens))[None], None, input_ids=following)
    torch.testing.assert_close(head(hidden, following), first, atol=1e-4, rtol=0)
    for depth in range(3):
        output = (head(hidden, following) if depth else first)[:, -1:]
        logits.append(head.model.lm_head(output)[0, 0])
        hidden = torch.cat([hidden, output], 1)
        following = torch.cat([following, logits[-1].argmax().view(1, 1)], 1)
    return {"tokens": tokens, "guesses": following[0, -3:].tolist(), "logits": [rounded(row) for row in logits]}


def main() -> None:
    random.seed(0)
    tokenizer = make_tokenizer()
    text = tokenizer.encode("".join(random.choice(words) for _ in range(2000) for words in GRAMMAR)).ids

    torch.manual_seed(0)
    head = Head(build(TRAINED.config))
    randomise(head.model, TRAINED)
    randomise(head.layer, TRAINED)
    train(head, torch.tensor(text))
    folder = fresh_folder(TRAINED.name)
    save_checkpoint(folder, TRAINED, published_tensors(head.model, TRAINED) | head.tensors("mtp."))
    save_text_files(folder, tokenizer)
    write_json(folder / "drafts.json", drafts(head, text[:70]), indent=None)

    seed, mixture = next((seed, one) for seed, one in enumerate(CHECKPOINTS) if one.name == "qwen3.5-moe")
    torch.manual_seed(seed)
    model = build(mixture.config)
    randomise(model, mixture)
    head = Head(model)
    randomise(head.layer, TRAINED)
    for name, weight in head.weights.items():
        # A file of its own must have its norms around zero, or it is taken for a converted one.
        weight.data = (weight.data - float("norm" in name)).bfloat16().float()
    folder = fresh_folder("qwen3.5-moe-head")
    save_file(head.tensors(""), folder / "head.safetensors")
    write_json(folder / "drafts.json", drafts(head, text[:70]), indent=None)


if __name__ == "__main__":
    main()
