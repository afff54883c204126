"""Times transformers for `furcate bench peers`, and prints a line of JSON for each workload and setting."""

import copy
import json
import sys
import time
from typing import Any

import torch
import transformers

THREADS, PROMPT, STEPS, STREAMS, STREAM_PROMPT, WIDTH, QUESTIONS, QUESTION_TOKENS = map(int, sys.argv[2:])
VERSION = f"{transformers.__version__}, torch {torch.__version__}"


def run(model: Any, rows: int, tokens: int, cache: Any = None, read: int = 1) -> Any:
    output = model(torch.randint(256, (rows, tokens)), past_key_values=cache, logits_to_keep=read)
    output.logits.argmax(-1)
    return output.past_key_values


def time_all(model: Any) -> None:
    def report(workload: str, tokens: int, settings: str = "") -> None:
        rate = tokens / (time.perf_counter() - start)
        print(
            json.dumps({"workload": workload, "settings": f"{model.dtype}{settings}", "rate": rate, "version": VERSION})
        )

    run(model, 1, 32)
    start = time.perf_counter()
    run(model, 1, PROMPT)
    report("prompt", PROMPT)
    for workload, rows, width in (("one stream", 1, 1), ("eight streams", STREAMS, 1), ("width 4", 1, WIDTH)):
        cache = run(model, rows, STREAM_PROMPT)
        start = time.perf_counter()
        for _ in range(STEPS // width):
            cache = run(model, rows, width, cache, width)
        report(workload, rows * STEPS)
    for rows in (8, QUESTIONS):
        start = time.perf_counter()
        text = run(model, 1, PROMPT)
        for _ in range(QUESTIONS // rows):
            cache = copy.deepcopy(text)
            cache.reorder_cache(torch.zeros(rows, dtype=torch.long))
            run(model, rows, QUESTION_TOKENS, cache)
        report("questions", PROMPT + QUESTIONS * QUESTION_TOKENS, f", {rows} rows")


torch.set_num_threads(THREADS)
torch.set_grad_enabled(False)
# Without instructions for it, bf16 is many times slower than f32.
has_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.backends.cpu.get_cpu_capability().startswith("SVE")
for dtype in [torch.float32, torch.bfloat16][: 1 + has_bf16]:
    time_all(transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=dtype))
