"""The error of furcate's log-probabilities against transformers in f32, at each precision.

Usage: precision_error.py FURCATE MODEL TEXT_FILE
"""

import json
import subprocess
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENS = 512


def main(furcate: str, name: str, text_file: str) -> None:
    tokens = AutoTokenizer.from_pretrained(name)(Path(text_file).read_text()).input_ids[:TOKENS]
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)(torch.tensor([tokens])).logits[0]
    expected = logits[:-1].log_softmax(-1)[range(len(tokens) - 1), tokens[1:]]
    record = json.dumps({"context": tokens[:1], "choices": [tokens[1:]]})
    for precision in ("int16+int8", "f32"):
        command = [furcate, "score", "-", "--model", name, "--precision", precision]
        found = json.loads(subprocess.check_output(command, input=record, text=True))["token_logprobs"][0]
        errors = (torch.tensor(found) - expected).abs()
        print(f"{precision}: mean {errors.mean():.1e}, largest {errors.max():.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
