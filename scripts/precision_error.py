"""The error of furcate's log-probabilities against transformers in f32, beside that of transformers in bf16.

Usage: precision_error.py FURCATE MODEL TEXT_FILE
"""

import json
import subprocess
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENS = 512
SETTINGS = ("--precision int16+int8", "--precision int16+int8 --kv f32", "--precision f32")


def log_probs(name: str, tokens: list[int], dtype: torch.dtype) -> torch.Tensor:
    """The log-probability of each token after the first, from transformers."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0]
    return logits[:-1].float().log_softmax(-1)[range(len(tokens) - 1), tokens[1:]]


def report(label: str, errors: torch.Tensor) -> None:
    # The first token is an attention sink, whose massive activations magnify every rounding.
    first = errors[0]
    later = errors[1:].max()
    print(f"{label}: mean {errors.mean():.1e}, after the first token {first:.1e}, largest later {later:.1e}")


def main(furcate: str, name: str, text_file: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(Path(text_file).read_text()).input_ids[:TOKENS]
    expected = log_probs(name, tokens, torch.float32)
    record = json.dumps({"context": tokens[:1], "choices": [tokens[1:]]})
    for settings in SETTINGS:
        command = [furcate, "score", "-", "--model", name, *settings.split()]
        found = json.loads(subprocess.check_output(command, input=record, text=True))["token_logprobs"][0]
        report(settings, (torch.tensor(found) - expected).abs())
    report("transformers in bf16", (log_probs(name, tokens, torch.bfloat16) - expected).abs())


if __name__ == "__main__":
    main(*sys.argv[1:])
