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
    if "prompt" in JOB.workloads:
        start = time.perf_counter()
        run(model, 1, JOB.prompt)
        report("prompt", JOB.prompt)
    for workload, rows, width in (("one stream", 1, 1), ("eight streams", JOB.streams, 1), ("width 4", 1, JOB.width)):
        if workload in JOB.workloads:
            cache = run(model, rows, JOB.stream_prompt)
            start = time.perf_counter()
            for _ in range(JOB.steps // width):
                cache = run(model, rows, width, cache, width)
            report(workload, rows * JOB.steps)
    if "questions" in JOB.workloads:
        for rows in (8, JOB.question_count):
            start = time.perf_counter()
            text = run(model, 1, JOB.prompt)
            for _ in range(JOB.question_count // rows):
                cache = copy.deepcopy(text)
                cache.reorder_cache(torch.zeros(rows, dtype=torch.long))
                run(model, rows, JOB.question_tokens, cache)
            report("questions", JOB.prompt + JOB.question_count * JOB.question_tokens, f", {rows} rows")


torch.set_num_threads(JOB.threads)
torch.set_grad_enabled(False)
# Without instructions for it, bf16 is many times slower than f32.
has_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.backends.cpu.get_cpu_capability().startswith("SVE")
# bf16 goes first, so that its results are in if f32 runs out of memory.
for dtype in [torch.bfloat16, torch.float32] if has_bf16 else [torch.float32]:
    time_all(transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype))
