"""Times `furcate score` against transformers in f32 at each padded batch size, in turns.

furcate's time includes loading the model.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from timing import Report, add_out_flag

BATCH_SIZES = [4, 8, 16]


class Choice(NamedTuple):
    """The tokens of a context and one of its choices."""

    tokens: list[int]
    context_length: int


def score_in_padded_batches(model: Any, tokenizer: Any, lines: list[str], batch_size: int) -> None:
    """Does the work of scoring with transformers, and computes logits only for the choices' tokens."""
    choices = []
    for record in map(json.loads, lines):
        for text in record["choices"]:
            tokens = tokenizer(record["context"] + text).input_ids
            context_length = len(tokenizer(record["context"]).input_ids)
            choices.append(Choice(tokens, context_length))
    # Neighbours of like length need little padding.
    choices.sort(key=lambda choice: -len(choice.tokens))
    for start in range(0, len(choices), batch_size):
        batch = choices[start : start + batch_size]
        inputs = [torch.tensor(choice.tokens[:-1]) for choice in batch]
        padded = torch.nn.utils.rnn.pad_sequence(inputs, batch_first=True)
        hidden_states = model.model(padded, use_cache=False)[0]
        for hidden, choice in zip(hidden_states, batch, strict=True):
            model.lm_head(hidden[choice.context_length - 1 : len(choice.tokens) - 1]).log_softmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, nargs="+", help="input files of `furcate score`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--furcate", default="target/release/furcate")
    parser.add_argument("--limit", type=int, default=2, help="the records to take from each task")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    add_out_flag(parser)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    lines = [line for task in options.tasks for line in task.read_text().splitlines()[: options.limit]]
    command = [options.furcate, "score", "-", "--model", options.model, "--threads", str(options.threads)]

    report = Report()
    for _ in range(options.rounds):
        start = time.perf_counter()
        subprocess.run(command, input="\n".join(lines), text=True, check=True, capture_output=True)
        report.add("furcate", time.perf_counter() - start)
        for batch_size in BATCH_SIZES:
            start = time.perf_counter()
            score_in_padded_batches(model, tokenizer, lines, batch_size)
            report.add(f"transformers, {batch_size} rows", time.perf_counter() - start)
    report.save(options)


if __name__ == "__main__":
    main()
