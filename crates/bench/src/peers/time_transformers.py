"""Times transformers for `furcate bench peers`, and prints a line of JSON for each workload and setting."""

import copy
import json
import sys
import time
from types import SimpleNamespace
from typing import Any

import torch
import transformers

JOB = SimpleNamespace(**json.loads(sys.argv[1]))
MODEL = sys.argv[2]
VERSION = f"{transformers.__version__}, torch {torch.__version__}"
# Every vocabulary has these ids.
TOKEN_IDS = 256
WARM_UP_TOKENS = 32
SMALL_BATCH_ROWS = 8


def forward(model: Any, rows: int, tokens: int, cache: Any = None, logits_to_keep: int = 1) -> Any:
    """Runs one pass over random tokens, picks the next ones, and returns the KV cache."""
    output = model(torch.randint(TOKEN_IDS, (rows, tokens)), past_key_values=cache, logits_to_keep=logits_to_keep)
    output.logits.argmax(-1)
    return output.past_key_values


def prefill_rate(model: Any) -> float:
    start = time.perf_counter()
    forward(model, 1, JOB.prompt)
    return float(JOB.prompt / (time.perf_counter() - start))


def decode_rate(model: Any, rows: int, width: int) -> float:
    """Each pass adds `width` tokens to each of `rows` sequences."""
    cache = forward(model, rows, JOB.stream_prompt)
    start = time.perf_counter()
    for _ in range(JOB.steps // width):
        cache = forward(model, rows, width, cache, logits_to_keep=width)
    return float(rows * JOB.steps / (time.perf_counter() - start))


def questions_rate(model: Any, rows: int) -> float:
    """Reads the text once, and copies its KV cache for each batch of `rows` questions."""
    start = time.perf_counter()
    text_cache = forward(model, 1, JOB.prompt)
    for _ in range(JOB.question_count // rows):
        cache = copy.deepcopy(text_cache)
        cache.reorder_cache(torch.zeros(rows, dtype=torch.long))
        forward(model, rows, JOB.question_tokens, cache)
    tokens = JOB.prompt + JOB.question_count * JOB.question_tokens
    return float(tokens / (time.perf_counter() - start))


def report(workload: str, settings: str, rate: float) -> None:
    print(json.dumps({"workload": workload, "settings": settings, "rate": rate, "version": VERSION}))


def time_all(model: Any) -> None:
    settings = str(model.dtype)
    forward(model, 1, WARM_UP_TOKENS)
    if "prompt" in JOB.workloads:
        report("prompt", settings, prefill_rate(model))
    if "one stream" in JOB.workloads:
        report("one stream", settings, decode_rate(model, rows=1, width=1))
    if "eight streams" in JOB.workloads:
        report("eight streams", settings, decode_rate(model, rows=JOB.streams, width=1))
    if "width 4" in JOB.workloads:
        report("width 4", settings, decode_rate(model, rows=1, width=JOB.width))
    if "questions" in JOB.workloads:
        for rows in (SMALL_BATCH_ROWS, JOB.question_count):
            report("questions", f"{settings}, {rows} rows", questions_rate(model, rows))


torch.set_num_threads(JOB.threads)
torch.set_grad_enabled(False)
# Without instructions for it, bf16 is many times slower than f32.
has_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.backends.cpu.get_cpu_capability().startswith("SVE")
# bf16 goes first, so that its results are in if f32 runs out of memory.
dtypes = [torch.bfloat16, torch.float32] if has_bf16 else [torch.float32]
for dtype in dtypes:
    time_all(transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype))
