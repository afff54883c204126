"""Times `furcate score` against transformers in f32 at each padded batch size, in turns.

furcate's time includes loading the model.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import transformers


def padded(model: Any, tokenizer: Any, lines: list[str], size: int) -> None:
    rows = [
        (tokenizer(record["context"] + choice).input_ids, len(tokenizer(record["context"]).input_ids))
        for record in map(json.loads, lines)
        for choice in record["choices"]
    ]
    rows.sort(key=lambda row: -len(row[0]))
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids[:-1]) for ids, _ in batch], batch_first=True)
        for hidden, (tokens, context) in zip(model.model(ids, use_cache=False)[0], batch, strict=True):
            model.lm_head(hidden[context - 1 : len(tokens) - 1]).log_softmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, nargs="+", help="input files of `furcate score`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--furcate", default="target/release/furcate")
    parser.add_argument("--limit", type=int, default=2, help="the records to take from each task")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    lines = [line for task in options.tasks for line in task.read_text().splitlines()[: options.limit]]
    command = [options.furcate, "score", "-", "--model", options.model, "--threads", str(options.threads)]
    seconds = defaultdict(list)
    for size in [None, 4, 8, 16] * options.rounds:
        start = time.perf_counter()
        if size is None:
            subprocess.run(command, input="\n".join(lines), text=True, check=True, capture_output=True)
        else:
            padded(model, tokenizer, lines, size)
        seconds[size].append(time.perf_counter() - start)
    ours = statistics.median(seconds.pop(None))
    for size, samples in seconds.items():
        print(f"transformers, {size} rows: furcate is {statistics.median(samples) / ours:.2f}x")


if __name__ == "__main__":
    main()
