"""What the scripts that make quantized fixtures share. Their first argument is llama.cpp's converter."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tiny_checkpoints as tiny
import torch

# The converter knows a tokenizer by a hash of its output, and the tiny one splits as Qwen2's does.
CONVERT = """
import runpy, sys
sys.argv.pop(0)
sys.path.insert(0, sys.argv[0].rsplit("/", 1)[0])
import conversion.base
conversion.base.TextModel.get_vocab_base_pre = lambda *_: "qwen2"
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def checksum(matrices: Iterable[np.ndarray]) -> int:
    """A sum of bits that depends on each value's column, and not on the order of rows, which loaders change."""
    total = 0
    for matrix in matrices:
        # Adding zero turns -0.0 into 0.0.
        bits = (matrix.astype(np.float32) + 0.0).view(np.uint32).astype(np.uint64)
        columns = np.arange(1, bits.shape[-1] + 1, dtype=np.uint64)
        total += int((bits * columns).sum())
    return total % 2**64


def make(fixture: tiny.Fixture, folder: Path) -> Any:
    """Saves a model with random weights in `folder`, and returns it."""
    torch.manual_seed(0)
    model = tiny.build(fixture.config)
    tiny.randomise(model, fixture)
    folder.mkdir()
    tiny.save_checkpoint(folder, fixture, tiny.published_tensors(model, fixture))
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(tiny.FIXTURES / "qwen3" / name, folder)
    return model


def edit_config(folder: Path, **changes: Any) -> None:
    tiny.write_json(folder / "config.json", json.loads((folder / "config.json").read_text()) | changes)


def convert(folder: Path, architecture: str, out: Path, precision: str, *flags: str) -> None:
    """Writes the checkpoint in `folder` as the GGUF file `out`."""
    converter = sys.argv[1]
    edit_config(folder, architectures=[architecture])
    command = [sys.executable, "-c", CONVERT, converter, str(folder), "--outtype", precision, "--outfile", str(out)]
    subprocess.run([*command, *flags], check=True)
