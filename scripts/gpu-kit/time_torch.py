"""Times the kit's workloads on a Qwen3 of random bf16 weights, in plain eager torch.

It needs no transformers and no files. It uses neither CUDA graphs nor torch.compile, so vLLM would be faster.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

# These are the lengths in `furcate bench native` with four options, and in `furcate bench peers`.
QUESTION_TOKENS = 34
DECODE_STEPS = 32
ROPE_BASE = 1e6

# For each layer, the keys and the values, as [sequences, KV heads, positions, head size].
Cache = list[tuple[torch.Tensor, torch.Tensor]]


@dataclass
class Dimensions:
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    width: int
    vocabulary: int


def weights(outputs: int, inputs: int) -> torch.Tensor:
    return torch.randn(outputs, inputs, dtype=torch.bfloat16) / inputs**0.5


def norm(x: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, x.shape[-1:])


def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Model:
    def __init__(self, size: Dimensions) -> None:
        self.size = size
        self.embeddings = weights(size.vocabulary, size.hidden)
        self.frequencies = ROPE_BASE ** -(torch.arange(0, size.head_size, 2) / size.head_size)
        self.layers = [
            {
                "qkv": weights((size.heads + 2 * size.kv_heads) * size.head_size, size.hidden),
                "output": weights(size.hidden, size.heads * size.head_size),
                "gate_up": weights(2 * size.width, size.hidden),
                "down": weights(size.hidden, size.width),
            }
            for _ in range(size.layers)
        ]

    def forward(self, sequences: int, tokens: int, cache: Cache | None = None) -> Cache:
        """Runs random tokens after `cache`, and waits for each sequence's likeliest next token."""
        size = self.size
        start = cache[0][0].shape[2] if cache else 0
        positions = torch.arange(start, start + tokens)
        angles = positions[:, None] * self.frequencies
        cos, sin = angles.cos().bfloat16(), angles.sin().bfloat16()
        # Without a mask, torch can use flash attention.
        mask = torch.arange(start + tokens) <= positions[:, None] if cache and tokens > 1 else None

        x = self.embeddings[torch.randint(size.vocabulary, (sequences, tokens))]
        new_cache = []
        for index, layer in enumerate(self.layers):
            heads = functional.linear(norm(x), layer["qkv"]).unflatten(-1, (-1, size.head_size)).transpose(1, 2)
            queries, keys, values = heads.split([size.heads, size.kv_heads, size.kv_heads], dim=1)
            queries = rotate(norm(queries), cos, sin)
            keys = rotate(norm(keys), cos, sin)
            if cache:
                old_keys, old_values = cache[index]
                keys = torch.cat([old_keys.expand(sequences, -1, -1, -1), keys], dim=2)
                values = torch.cat([old_values.expand(sequences, -1, -1, -1), values], dim=2)
            new_cache.append((keys, values))
            if mask is not None:
                # With a mask, torch's fused attention needs as many KV heads as query heads.
                keys = keys.repeat_interleave(size.heads // size.kv_heads, dim=1)
                values = values.repeat_interleave(size.heads // size.kv_heads, dim=1)
            mixed = functional.scaled_dot_product_attention(
                queries, keys, values, attn_mask=mask, is_causal=not cache, enable_gqa=mask is None
            )
            x = x + functional.linear(mixed.transpose(1, 2).flatten(2), layer["output"])
            gate, up = functional.linear(norm(x), layer["gate_up"]).chunk(2, dim=-1)
            x = x + functional.linear(functional.silu(gate) * up, layer["down"])
        functional.linear(norm(x[:, -1]), self.embeddings).argmax(-1).tolist()
        return new_cache

    def answer(self, text_tokens: int, questions: int) -> None:
        self.forward(questions, QUESTION_TOKENS, self.forward(1, text_tokens))

    def decode(self) -> None:
        cache = None
        for _ in range(DECODE_STEPS):
            cache = self.forward(1, 1, cache)


def median_seconds(work: Callable[[], object], samples: int) -> float:
    """The first run only warms up. Work that does not fit on the card gives NaN, and stops no other."""
    times = []
    for _ in range(samples + 1):
        start = time.perf_counter()
        try:
            work()
        except torch.OutOfMemoryError:
            return math.nan
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", required=True)
    parser.add_argument("--dimensions", type=int, nargs=7, required=True)
    parser.add_argument("--text-tokens", type=int, required=True)
    parser.add_argument("--questions", type=int, nargs="+", required=True)
    parser.add_argument("--prompts", type=int, nargs="+", required=True)
    parser.add_argument("--samples", type=int, required=True)
    args = parser.parse_args()

    print(f"torch {torch.__version__} on {args.device}", flush=True)
    torch.set_default_device(args.device)
    torch.set_grad_enabled(False)
    model = Model(Dimensions(*args.dimensions))
    seconds = median_seconds(model.decode, args.samples)
    print(f"one stream: {DECODE_STEPS / seconds:.1f} tokens/s", flush=True)
    for count in args.questions:
        seconds = median_seconds(partial(model.answer, args.text_tokens, count), args.samples)
        print(f"questions {count}: {seconds * 1000:.1f} ms", flush=True)
    for tokens in args.prompts:
        seconds = median_seconds(partial(model.forward, 1, tokens), args.samples)
        print(f"prefill {tokens}: {tokens / seconds:.0f} tokens/s", flush=True)


if __name__ == "__main__":
    main()
